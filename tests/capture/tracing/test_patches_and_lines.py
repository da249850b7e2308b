import statistics

import pytest

from pth2trt.pipeline.errors import ConversionError, InputError
from support.convert import exported, module_of

LOWERING = """
from pth2trt import Lowering

MINE = Lowering("mine", "Patches one function.", patches={{"{target}": lambda original: original}})
"""


def export_with_patch(target, folder):
    (folder / "extras.py").write_text(LOWERING.format(target=target))
    settings = {"lowerings": [f"{folder / 'extras.py'}:MINE"]}
    return exported(module_of(lambda x: x.relu()), {"x": [2, 3]}, export=settings)


@pytest.mark.parametrize("target", ["torch.nn.functional:rellu", "torch.nn:Linnear.forward"])
def test_a_patch_of_a_missing_attribute_is_an_error(target, tmp_path):
    with pytest.raises(InputError, match=f"the lowering mine cannot patch {target}"):
        export_with_patch(target, tmp_path)


def test_a_patch_of_a_library_that_the_model_does_not_use_is_left_out(tmp_path):
    assert export_with_patch("acme.layers:attention", tmp_path).export.exporter == "dynamo"


def test_a_function_of_the_model_may_have_the_name_of_one_of_ours():
    def call_model(x):
        return enter_model(x)

    def enter_model(x):
        return x * statistics.mean(range(x.shape[0]))

    with pytest.raises(ConversionError, match="freezes a dynamic size") as refusal:
        exported(module_of(call_model), {"x": ["n", 3]}, {"n": (1, 4, 90)})
    assert "range(x.shape[0])" in refusal.value.diagnostics[0].where.text
