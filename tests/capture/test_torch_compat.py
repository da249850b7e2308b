"""Nothing but torch_compat.py touches a private name of PyTorch."""

import ast
import re
from pathlib import Path

import pytest

from pth2trt.pipeline.capture import torch_compat

CAPTURE = Path(torch_compat.__file__).parent
PRIVATE = re.compile(r"_[A-Za-z]\w*")
PRIVATE_PATH = re.compile(r"\b(torch|aten)\b[\w.]*(\._[A-Za-z]|::?_[A-Za-z]|\.experimental)")
# These have no underscore, and are no more public for that.
INNARDS = re.compile(r".*\.(node\.expr|shape_env|fake_mode|record_stack_traces)")
OF_OTHER_LIBRARIES = {"_getframe", "_fields", "_asdict", "_convert_to_roi_format"}
# The names that these spell out are those inside a checkpoint, whichever release wrote it.
READ_CHECKPOINTS = {"loading/checkpoint.py", "loading/inert_pickle.py", "loading/matching.py"}


def private_names(source, strings=True):
    nodes = list(ast.walk(ast.parse(source)))
    own = {node.name for node in nodes if isinstance(node, ast.FunctionDef)}
    own |= {node.target.id for node in nodes if isinstance(node, ast.AnnAssign) and isinstance(node.target, ast.Name)}
    attributes = [node for node in nodes if isinstance(node, ast.Attribute)]
    own |= {a.attr for a in attributes if isinstance(a.ctx, ast.Store) and ast.unparse(a.value) == "self"}
    for node in attributes:
        if (
            (PRIVATE.fullmatch(node.attr) and node.attr not in own | OF_OTHER_LIBRARIES)
            or INNARDS.fullmatch(ast.unparse(node))
            or ast.unparse(node) == "torch.fx.experimental"
        ):
            yield ast.unparse(node)
    for node in nodes:
        if isinstance(node, (ast.Import, ast.ImportFrom)):
            paths = (".".join(filter(None, [getattr(node, "module", ""), alias.name])) for alias in node.names)
            yield from filter(PRIVATE_PATH.search, paths)
        elif strings and isinstance(node, ast.Constant) and PRIVATE_PATH.search(str(node.value)):
            yield node.value
        elif isinstance(node, ast.Call) and ast.unparse(node.func) in ("getattr", "hasattr", "setattr", "patch.object"):
            quoted = re.match(r"f?'(\w+)", ast.unparse(node.args[1]))
            if quoted and PRIVATE.match(quoted[1]) and quoted[1] not in OF_OTHER_LIBRARIES:
                yield quoted[1]


def test_no_other_module_touches_a_private_name():
    files = {path.relative_to(CAPTURE).as_posix(): path for path in CAPTURE.rglob("*.py")}
    del files["torch_compat.py"]
    found = {name: list(private_names(path.read_text(), name not in READ_CHECKPOINTS)) for name, path in files.items()}
    assert {name: names for name, names in found.items() if names} == {}


@pytest.mark.parametrize(
    "source",
    [
        "torch._check(n > 0)",
        "tensor._version",
        "self._flat_weights",
        "size.node.expr",
        "from torch.utils import _pytree",
        "import torch.export._trace",
        "from torch.fx.experimental.symbolic_shapes import guard_or_false",
        "getattr(torch, f'_sym_{name}')",
        "patch('torch.export._trace.solve')",
        "{'aten::_unique2': unique}",
    ],
)
def test_each_way_to_touch_one_is_noticed(source):
    assert list(private_names(source))


@pytest.mark.parametrize(
    ("version", "tested"),
    [("2.11.0", True), ("2.14.1+cu130", True), ("2.1.0", False), ("2.99.0", False), ("2.11.0a0+nv26.02", False)],
)
def test_only_final_releases_count_as_tested(version, tested):
    assert torch_compat.is_tested(version) == tested
