"""The API reference: each public name's signature, description, members and example."""

import ast
import inspect
import re
from copy import deepcopy
from pathlib import Path

import nbformat
from docstring_parser import DocstringParam, DocstringStyle, parse

import finet

ROOT = Path(__file__).parents[2]
EXAMPLES = ROOT / "nbs/guides/examples.ipynb"


def _signature(name: str, function: ast.FunctionDef, with_types: bool = False) -> str:
    arguments = deepcopy(function.args)
    arguments.args = [each for each in arguments.args if each.arg not in ("self", "cls")]
    for argument in ast.walk(arguments):
        if isinstance(argument, ast.arg) and not with_types:
            argument.annotation = None
    return f"{name}({ast.unparse(arguments)})"


def _paragraphs(text: str | None) -> str:
    return re.sub(r"(?<!\n)\n(?!\n)", " ", text or "").replace("<", "&lt;")


def _item(entry: DocstringParam, parameter: inspect.Parameter | None) -> str:
    has_default = parameter is not None and parameter.default is not parameter.empty
    default = f", default `{parameter.default!r}`" if has_default else ""
    return f"- `{entry.arg_name}` (*{entry.type_name}*{default}): {_paragraphs(entry.description)}"


def _description(name: str) -> list[str]:
    """The docstring, with each argument's type and default, and what is returned."""
    public = getattr(finet, name)
    parsed = parse(public.__doc__, DocstringStyle.GOOGLE)
    parts = [_paragraphs(parsed.short_description), _paragraphs(parsed.long_description)]
    for title, kind in (("Parameters", "param"), ("Attributes", "attribute")):
        entries = [entry for entry in parsed.params if entry.args[0] == kind]
        known = inspect.signature(public).parameters if entries and kind == "param" else {}
        if items := [_item(entry, known.get(entry.arg_name)) for entry in entries]:
            parts += [f"**{title}**", "\n".join(items)]
    if returned := parsed.returns:
        parts += ["**Returns**", f"- *{returned.type_name}*: {_paragraphs(returned.description)}"]
    return parts


def _members(node: ast.ClassDef) -> str:
    items = []
    for member in node.body:
        if not isinstance(member, ast.FunctionDef) or not ast.get_docstring(member):
            continue
        if member.name.startswith("_"):
            continue
        is_property = any("property" in ast.unparse(each) for each in member.decorator_list)
        call = member.name if is_property else _signature(member.name, member, with_types=True)
        call += f"{':' if is_property else ' ->'} {ast.unparse(member.returns)}"
        summary = ast.get_docstring(member).partition("\n\n")[0]
        items.append(f"- `{call}`: {_paragraphs(summary)}")
    return "\n".join(["**Methods and properties**", "", *items]) if items else ""


def _as_code(cell: nbformat.NotebookNode) -> str:
    """A cell's code, with what it showed as comments."""
    shown = "".join(each.get("text") or each.data["text/plain"] for each in cell.outputs)
    lines = [cell.source, *(f"# {line}".rstrip() for line in shown.splitlines())]
    return "```python\n" + "\n".join(lines) + "\n```"


def examples() -> dict[str, str]:
    """The code under each heading of the examples notebook. The first is under ""."""
    by_heading, heading = {}, ""
    for cell in nbformat.read(EXAMPLES, 4).cells:
        if cell.cell_type == "code":
            by_heading[heading] = _as_code(cell)
        elif cell.source.startswith("## "):
            heading = cell.source.removeprefix("## ")
    return by_heading


def _definition(name: str, notebook: Path) -> ast.FunctionDef | ast.ClassDef:
    """A class also gets the members of its bases in the same notebook."""
    cells = nbformat.read(ROOT / notebook, 4).cells
    exported = "\n".join(cell.source for cell in cells if cell.source.startswith("#| export"))
    nodes = {getattr(node, "name", ""): node for node in ast.parse(exported).body}
    for base in map(ast.unparse, getattr(nodes[name], "bases", [])):
        nodes[name].body[1:1] = nodes[base].body[1:] if base in nodes else []
    return nodes[name]


def _entry(name: str, example: str) -> str:
    module = getattr(finet, name).__module__
    notebook = Path("nbs/lib", *module.split(".")[1:]).with_suffix(".ipynb")
    node = _definition(name, notebook)
    if isinstance(node, ast.ClassDef):
        call = next((each for each in node.body if getattr(each, "name", "") == "__init__"), None)
    else:
        call = node
    parts = [
        f"## `{name}`",
        f"```python\n{_signature(name, call)}\n```" if call else "",
        *_description(name),
        _members(node) if isinstance(node, ast.ClassDef) else "",
        f"**Example.** The code of `{name}` is in [its notebook](../{notebook.as_posix()}).",
        example,
    ]
    return "\n\n".join(filter(None, parts))


def reference() -> str:
    code = examples()
    return "\n\n".join(
        [code[""], *(_entry(name, code[name]) for name in code if name in finet.__all__)]
    )
