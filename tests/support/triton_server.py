"""A real tritonserver on a loopback port, with triton_backend.cpp as its TensorRT backend."""

import http.client
import json
import socket
import subprocess
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from support.command_line import wait_for

_HOST = "127.0.0.1"


class NotLoadedError(Exception):
    """Triton refused the repository. The text is its log."""


@dataclass(frozen=True)
class Server:
    port: int
    log: Path

    def is_listening(self):
        """The log tells that the port is this server's, but says so a moment early."""
        with socket.socket() as client:
            return "Started HTTPService" in self.log.read_text() and client.connect_ex((_HOST, self.port)) == 0

    def ask(self, path, body=None):
        connection = http.client.HTTPConnection(_HOST, self.port, timeout=60)
        try:
            connection.request("POST" if body else "GET", f"/v2/models/{path}", body and json.dumps(body))
            return json.load(connection.getresponse())
        finally:
            connection.close()

    def infer(self, path, inputs, **parameters):
        types = {"float32": "FP32", "int64": "INT64"}
        tensors = [
            {"name": name, "shape": a.shape, "datatype": types[a.dtype.name], "data": a.ravel().tolist()}
            for name, a in inputs.items()
        ]
        return self.ask(f"{path}/infer", {"inputs": tensors, "parameters": parameters})

    def calls(self):
        """What the backend has been given."""
        return [
            line.removeprefix("call on ") for line in self.log.read_text().splitlines() if line.startswith("call on")
        ]


@dataclass(frozen=True)
class Triton:
    program: str
    backends: Path

    @classmethod
    def prepare(cls, program, folder):
        """`program` is the fixture."""
        server, library = program("tritonserver"), folder / "tensorrt/libtriton_tensorrt.so"
        library.parent.mkdir()
        source = Path(__file__).with_name("triton_backend.cpp")
        subprocess.run([program("c++"), "-std=c++17", "-shared", "-fPIC", source, "-o", library], check=True)
        return cls(server, folder)

    @contextmanager
    def serving(self, repository):
        with socket.create_server((_HOST, 0)) as free:
            server = Server(free.getsockname()[1], repository.with_suffix(".log"))
        options = {
            "model-repository": repository,
            "backend-directory": self.backends,
            "http-address": _HOST,
            "http-port": server.port,
            "allow-grpc": "false",
            "allow-metrics": "false",
            "exit-timeout-secs": 0,
        }
        command = [self.program, *(f"--{name}={value}" for name, value in options.items())]
        with server.log.open("w") as log, subprocess.Popen(command, stdout=log, stderr=log) as process:
            try:
                wait_for(lambda: process.poll() is not None or server.is_listening())
                if process.poll() is not None:
                    raise NotLoadedError(server.log.read_text())
                yield server
            finally:
                process.kill()
