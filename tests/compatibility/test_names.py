"""What `pth2trt` exports, and the commands with their flags."""

import dataclasses
import inspect
from pathlib import Path

import typer.main

import pth2trt
from pth2trt.cli import app

PROTOCOL_METHODS = ("__call__", "__enter__", "__exit__")
VARIADIC = {inspect.Parameter.VAR_POSITIONAL: "*", inspect.Parameter.VAR_KEYWORD: "**"}


def signature_facts(name, function):
    parameters = inspect.signature(function).parameters.values()
    named = [p for p in parameters if p.kind not in VARIADIC]
    yield f"{name} requires", [p.name for p in named if p.default is p.empty]
    for position, parameter in enumerate(parameters):
        takes_position = parameter.kind in (parameter.POSITIONAL_ONLY, parameter.POSITIONAL_OR_KEYWORD)
        place = f" at {position}" if takes_position else ""
        default = "" if parameter.default is parameter.empty else f", default {parameter.default!r}"
        label = VARIADIC.get(parameter.kind, parameter.name)
        yield f"{name}({label})", f"{parameter.kind.description}{place}{default}"


def class_facts(name, cls):
    for base in cls.__mro__[1:-1]:
        yield f"{name} is a {base.__name__}", True
    # An Engine comes from `load`: its constructor takes private things.
    if cls is not pth2trt.Engine:
        yield from signature_facts(name, cls)
    for field in dataclasses.fields(cls) if dataclasses.is_dataclass(cls) else ():
        yield f"{name}.{field.name}", "field"
    for attribute, member in inspect.getmembers(cls):
        if attribute.startswith("_") and attribute not in PROTOCOL_METHODS:
            continue
        if inspect.isfunction(member):
            yield from signature_facts(f"{name}.{attribute}", member)
        elif isinstance(member, property):
            yield f"{name}.{attribute}", "property"
        elif attribute == "exit_code":
            yield f"{name}.{attribute}", member


def test_exported_names(assert_as_released):
    facts = {}
    for name in pth2trt.__all__:
        exported = getattr(pth2trt, name)
        facts.update(class_facts(name, exported) if inspect.isclass(exported) else signature_facts(name, exported))
    assert_as_released("names", facts)


def what_it_takes(parameter):
    if getattr(parameter, "is_flag", False):
        return f"no value, default {parameter.default}"
    count = "several" if parameter.multiple or parameter.nargs == -1 else "one"
    default = str(parameter.default) if isinstance(parameter.default, Path) else parameter.default
    return f"{count}, required" if parameter.required else f"{count}, default {default!r}"


def command_facts(name, command):
    arguments = [p for p in command.params if p.param_type_name == "argument"]
    options = [p for p in command.params if p.param_type_name == "option"]
    yield f"{name} arguments", [what_it_takes(argument) for argument in arguments]
    yield f"{name} required options", [option.opts for option in options if option.required]
    for option in options:
        yield f"{name} {option.opts[0]}", what_it_takes(option)
        for alias in option.opts[1:]:
            yield f"{name} {alias}", f"the same as {option.opts[0]}"


def test_commands_and_flags(assert_as_released):
    root = typer.main.get_command(app)
    facts = {f"pth2trt {flag}": "help" for flag in root.context_settings["help_option_names"]}
    for name, command in {"pth2trt": root, **root.commands}.items():
        facts.update(command_facts(name, command))
    assert_as_released("commands", facts)
