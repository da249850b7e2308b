"""An `except` that values can lead into gets a warning at its line, and no other does."""

import contextlib

import pytest
import torch

from pth2trt.pipeline.capture.lowerings import LOWERINGS
from pth2trt.pipeline.capture.model.wrapped import WrappedModel
from pth2trt.pipeline.capture.tracing.trace import Tracer
from support.convert import config_for, exported, module_of

SQUARE = {"x": [3, 3]}


def factor(x):
    return torch.linalg.cholesky(x @ x.T + torch.eye(3))


def not_positive_definite(x):
    try:
        return factor(x)
    except torch.linalg.LinAlgError:  # here
        return x


def singular(x):
    with contextlib.suppress(RuntimeError):  # here
        x = x.inverse()
    return x


def out_of_range(x):
    try:
        return x[(x[0] * 3).long()]
    except KeyError:
        return -x
    except (ValueError, IndexError):  # here
        return x


def nothing_selected(x):
    try:
        return x[x > 0].max()
    except:  # noqa: E722  # here
        return x.max()


def counts_in_python(x):
    count = (x > 5).sum().item()
    try:
        steps = len(range(count))
    except Exception:  # here
        steps = 0
    return x + steps


def reads_with_numpy(x):
    try:
        return x / x.numpy().max()
    except RuntimeError:  # here
        return x


def other_errors(x):
    try:
        return factor(x)
    except (ImportError, torch.OutOfMemoryError):
        return x


def raises_again(x):
    try:
        return factor(x)
    except RuntimeError as error:
        raise ValueError("not a covariance") from error


def fails_at_every_value(x):
    try:
        return x.view(4, -1)
    except RuntimeError:
        return factor(x[:, :2])


def handlers_of(function):
    trace = Tracer(WrappedModel(module_of(function), config_for(SQUARE)), LOWERINGS).trace({})
    assert trace.error is None
    return trace.handlers


@pytest.mark.parametrize(
    ("function", "effect"),
    [
        (singular, "never takes"),
        (out_of_range, "never takes"),
        (nothing_selected, "never takes"),
        (counts_in_python, "always takes"),
        (reads_with_numpy, "always takes"),
    ],
)
def test_one_that_depends_on_values(function, effect):
    (warning,) = handlers_of(function)
    assert warning.where.text.endswith("# here") and effect in warning.message


@pytest.mark.parametrize("function", [other_errors, raises_again, fails_at_every_value])
def test_one_that_does_not(function):
    assert handlers_of(function) == []


def test_the_export_reports_it_with_the_call():
    (warning,) = exported(module_of(not_positive_definite), SQUARE).export.warnings
    assert warning.where.text.endswith("# here") and "`cholesky`" in warning.message
    assert warning.notes[0].endswith("return torch.linalg.cholesky(x @ x.T + torch.eye(3))")
