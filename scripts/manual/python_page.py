"""Makes docs/reference/python.md from the docstrings of the public names.

It parses the source, and imports none of it. datatrove can't be imported beside the server's numpy,
and the docstrings of a dataclass's fields don't exist at run time.
"""

import ast
import copy
import re
import textwrap
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

from manual.markdown_table import table

_CLIENT = Path(__file__).parents[2] / "client"
_INTRODUCTION = """\
# Python API

This page lists every public name. [The client](../client.md) explains how to choose and use one,
and [Pipelines](../scale-out.md) has whole programs. A `Span` is a pair `(start, end)` of positions
in a text.

- [Clients](#clients)
- [Results](#results)
- [Errors](#errors)
- [`wayra.corpus`](#wayracorpus)
- [`wayra.datatrove`](#wayradatatrove)"""
_MAX_SIGNATURE_WIDTH = 100

_Function = ast.FunctionDef | ast.AsyncFunctionDef


def blocks() -> Iterator[str]:
    """Yield the page's headings, paragraphs and tables."""
    yield _INTRODUCTION
    names = _exported_names("wayra")
    errors = [name for name in names if name.endswith("Error")]
    clients = ["WayraClient", "AsyncWayraClient"]

    yield "## Clients"
    yield from _describe("wayra", "WayraClient")
    yield "### AsyncWayraClient"
    yield from _docstring_blocks(_find("wayra", "AsyncWayraClient")[1])
    yield "The `iter_` methods are not awaited, and return async iterators."
    yield "## Results"
    for name in names:
        if name not in errors + clients:
            yield from _describe("wayra", name)
    yield "## Errors"
    yield "[The client's page](../client.md#errors) gives their codes, and says which are retried."
    for name in errors:
        yield from _describe("wayra", name)
    for package in ("wayra.corpus", "wayra.datatrove"):
        yield f"## {package}"
        for name in _exported_names(package):
            yield from _describe(package, name)


def _parse(module: str) -> ast.Module:
    path = _CLIENT.joinpath(*module.split("."))
    file = path / "__init__.py" if path.is_dir() else path.with_suffix(".py")
    return ast.parse(file.read_text(encoding="utf-8"))


def _exported_names(package: str) -> list[str]:
    for node in _parse(package).body:
        if isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) == "__all__":
            return list(ast.literal_eval(node.value))
    raise LookupError(f"{package} has no __all__")


def _find(module: str, name: str) -> tuple[str, ast.ClassDef | _Function]:
    """Follow imports to a name's definition, and return that with the module that holds it."""
    tree = _parse(module)
    for node in reversed(tree.body):  # the last definition is the one after the overloads
        if isinstance(node, ast.ClassDef | _Function) and node.name == name:
            return module, node
    for found in ast.walk(tree):
        if not isinstance(found, ast.ImportFrom) or not found.module:
            continue
        if found.module.startswith("wayra") and name in [alias.name for alias in found.names]:
            return _find(found.module, name)
    raise LookupError(f"{module} does not define {name}")


def _methods(module: str, definition: ast.ClassDef) -> dict[str, _Function]:
    """Return a class's methods, with those that it inherits from Wayra's classes first."""
    methods: dict[str, _Function] = {}
    for base in definition.bases:
        try:
            base_module, base_class = _find(module, ast.unparse(base).partition("[")[0])
        except LookupError:  # a class of another library
            continue
        assert isinstance(base_class, ast.ClassDef)
        methods |= _methods(base_module, base_class)
    return methods | {node.name: node for node in definition.body if isinstance(node, _Function)}


def _describe(package: str, name: str) -> Iterator[str]:
    """Yield the section about one public class or function."""
    module, definition = _find(package, name)
    yield f"### {name}"
    if not isinstance(definition, ast.ClassDef):
        yield _signature(name, definition)
        yield from _docstring_blocks(definition)
        return

    methods = _methods(module, definition)
    is_step = package == "wayra.datatrove"
    if is_step and "__init__" in methods:
        yield _signature(name, methods["__init__"])
    yield from _docstring_blocks(definition)
    if name.endswith("Error"):
        yield f"It derives from {', '.join(f'`{ast.unparse(b)}`' for b in definition.bases)}."
    if is_step:  # only datatrove calls a step's methods
        return
    if fields := list(_fields(definition, methods)):
        yield table(["Field", "Type", "Meaning"], fields)

    # The ways to make an instance come first.
    for method in sorted(methods.values(), key=lambda method: not _is_constructor(method)):
        is_private = method.name.startswith("_") and method.name != "__init__"
        if is_private or _has_decorator(method, "property") or not ast.get_docstring(method):
            continue
        title = name if method.name == "__init__" else f"{name}.{method.name}"
        yield f"#### {title}()"
        yield _signature(name if method.name == "__init__" else method.name, method)
        yield from _docstring_blocks(method)


def _has_decorator(method: _Function, decorator: str) -> bool:
    return decorator in map(ast.unparse, method.decorator_list)


def _is_constructor(method: _Function) -> bool:
    return method.name == "__init__" or _has_decorator(method, "classmethod")


def _fields(definition: ast.ClassDef, methods: dict[str, _Function]) -> Iterator[list[str]]:
    """Yield the name, type and docstring of each of a class's public fields and properties."""
    for node, following in pairwise(definition.body):
        if isinstance(node, ast.AnnAssign) and isinstance(following, ast.Expr):
            meaning = ast.literal_eval(following.value)
            yield [f"`{ast.unparse(node.target)}`", _type_name(node.annotation), meaning]
    for name, method in methods.items():
        if _has_decorator(method, "property") and method.returns and not name.startswith("_"):
            yield [f"`{name}`", _type_name(method.returns), ast.get_docstring(method) or ""]


def _type_name(annotation: ast.expr) -> str:
    """Spell a type without bars, which code hosts and MkDocs escape differently in a table."""
    return " or ".join(f"`{part}`" for part in ast.unparse(annotation).split(" | "))


def _signature(name: str, function: _Function) -> str:
    """Write a call with its arguments and their defaults. The docstring gives their types."""
    arguments = copy.deepcopy(function.args)
    arguments.args = [each for each in arguments.args if each.arg not in ("self", "cls")]
    for node in ast.walk(arguments):
        if isinstance(node, ast.arg):
            node.annotation = None
    listed = re.sub(r"SCHEMAS\['\w+'\]\.default_model", "DEFAULT_MODEL", ast.unparse(arguments))
    call = textwrap.fill(f"{name}({listed})", _MAX_SIGNATURE_WIDTH, subsequent_indent="    ")
    return f"```text\n{call}\n```"


def _docstring_blocks(definition: ast.ClassDef | _Function) -> Iterator[str]:
    """Turn a docstring in Google's style into paragraphs, tables and examples."""
    introduction, *rest = re.split(
        r"^(Args|Attributes|Returns|Raises|Example):\n",
        ast.get_docstring(definition) or "",
        flags=re.MULTILINE,
    )
    yield introduction.strip()
    for heading, indented in zip(rest[::2], rest[1::2], strict=True):
        body = textwrap.dedent(indented).strip()
        if heading == "Example":
            yield f"```pycon\n{body}\n```"
        elif heading == "Returns":
            yield f"**Returns:** {body}"
        else:
            header = {"Args": "Argument", "Attributes": "Attribute", "Raises": "Raises"}[heading]
            yield table([header, "When" if heading == "Raises" else "Meaning"], _entries(body))


def _entries(section: str) -> Iterator[list[str]]:
    """Yield the names and the text of each entry such as "a, b: Their meaning."."""
    for entry in re.split(r"\n(?=\S)", section):
        names, _, meaning = entry.partition(": ")
        yield [", ".join(f"`{name}`" for name in names.split(", ")), meaning]
