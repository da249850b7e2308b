"""Small model repos on disk, for tests of what users hand in."""

import sys
import textwrap
from contextlib import contextmanager

import pytest

from pth2trt.pipeline.config import Config
from pth2trt.pipeline.errors import InputError


class Repo:
    def __init__(self, folder):
        self.folder = folder

    def __truediv__(self, name):
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        return self.folder / name

    def write(self, name, text):
        (self / name).write_text(textwrap.dedent(text).lstrip("\n"), encoding="utf-8")
        return self / name

    def config(self, **keys):
        return Config.from_dict({"inputs": {"x": [1, 4]}, **keys}, self.folder)


@contextmanager
def temporary_repo(folder):
    """Forgets the repo's modules afterwards, as the end of a child process would."""
    path = list(sys.path)
    try:
        yield Repo(folder.resolve())
    finally:
        for name, module in list(sys.modules.items()):
            fields = getattr(module, "__dict__", {})
            if str(folder.resolve()) in f"{fields.get('__file__')} {fields.get('__spec__')}":
                del sys.modules[name]
        sys.path[:] = path


@pytest.fixture
def repo(tmp_path):
    """An empty one, in place of the converted repo that other tests get."""
    with temporary_repo(tmp_path) as made:
        yield made


def refusal(action, *arguments, **keywords):
    """The text of the InputError that the call must raise."""
    with pytest.raises(InputError) as caught:
        action(*arguments, **keywords)
    return str(caught.value)
