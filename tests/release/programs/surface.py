"""Print what a caller can rely on in a module, or in `commands`: a flat JSON object of facts.

Each fact stands alone, so a compatible change only ever adds some.
"""

import argparse
import dataclasses
import inspect
import json
import runpy
import sys
from importlib import import_module
from unittest import mock

_PROTOCOLS = ("__enter__", "__exit__", "__aenter__", "__aexit__")


def module_facts(name):
    module = import_module(name)
    for export in module.__all__:
        value = getattr(module, export)
        yield export, "class" if inspect.isclass(value) else type(value).__name__
        if inspect.isclass(value):
            yield from _class(export, value)


def _class(name, kind):
    ours = [base for base in kind.__mro__ if base.__module__.partition(".")[0] == "wayra"]
    for base in kind.__mro__[1:]:
        if base not in ours or base.__name__ in import_module("wayra").__all__:
            yield f"{name} is a {base.__name__}", True
    if inspect.isfunction(kind.__init__):
        yield from _arguments(name, kind)
    if dataclasses.is_dataclass(kind):
        yield f"{name} is frozen", kind.__dataclass_params__.frozen
        for place, field in enumerate(dataclasses.fields(kind)):
            yield f"{name}.{field.name} is field", place
            if field.default_factory is not dataclasses.MISSING:
                yield f"{name}.{field.name} starts as", repr(field.default_factory())
    for member in {member for base in ours for member in vars(base)}:
        if not member.startswith("_") or member in _PROTOCOLS:
            yield from _member(f"{name}.{member}", getattr(kind, member))


def _member(name, value):
    if not inspect.isroutine(value):
        yield name, "attribute"
        return
    yield name, "class method" if inspect.ismethod(value) else "method"
    yield f"{name} is a coroutine function", inspect.iscoroutinefunction(value)
    if not name.endswith(_PROTOCOLS):  # only Python calls those
        yield from _arguments(name, value)


def _arguments(name, function):
    required = []
    for place, each in enumerate(inspect.signature(function).parameters.values()):
        # A caller can't tell the order of those that are passed by name alone.
        named = each.kind in (each.KEYWORD_ONLY, each.VAR_KEYWORD)
        yield f"{name}({each.name})", each.kind.description + ("" if named else f", at {place}")
        if each.default is not each.empty:
            yield f"{name}({each.name}) defaults to", repr(each.default)
        elif each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD):
            required.append(each.name)
    yield f"{name} requires", required


class _Parser(BaseException):
    """Carries the parser out of the command, which builds it and at once uses it."""


def command_facts():
    def give_up(parser, *_, **__):
        raise _Parser(parser)

    try:
        with mock.patch.object(argparse.ArgumentParser, "parse_known_args", give_up):
            runpy.run_module("wayra", run_name="__main__")
    except _Parser as caught:
        yield from _command("wayra", *caught.args)


def _command(name, parser):
    required = []
    positionals = [action for action in parser._actions if not action.option_strings]
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for word, command in action.choices.items():
                yield from _command(f"{name} {word}", command)
        elif action.help != argparse.SUPPRESS:
            flags = action.option_strings or [f"argument {positionals.index(action)}"]
            for flag in flags:
                yield from _flag(f"{name} {flag}", action)
            if action.required and action.nargs != "*":
                required.append(max(flags, key=len))
    yield f"{name} requires", sorted(required)


def _flag(name, action):
    yield f"{name} takes", "one" if action.nargs is None else str(action.nargs)
    yield f"{name} defaults to", str(action.default)
    if action.option_strings[1:]:
        yield f"{name} goes with", next(each for each in action.option_strings if each[1] == "-")
    if isinstance(action, argparse._AppendAction):
        yield f"{name} may be repeated", True
    if action.choices is None:
        yield f"{name} has no list of choices", True
    for choice in action.choices or ():
        yield f"{name} accepts {choice}", True


if __name__ == "__main__":
    (part,) = sys.argv[1:]
    print(json.dumps(dict(command_facts() if part == "commands" else module_facts(part))))
