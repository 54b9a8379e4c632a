"""The API reference: each public name's signature, description, members and example."""

import ast
import inspect
import re
from pathlib import Path

import nbformat

import finet

ROOT = Path(__file__).parents[2]
EXAMPLES = ROOT / "nbs/guides/examples.ipynb"


def _signature(name: str, function: ast.FunctionDef) -> str:
    for argument in ast.walk(function.args):
        if isinstance(argument, ast.arg):
            argument.annotation = None
    function.args.args = [each for each in function.args.args if each.arg not in ("self", "cls")]
    return f"{name}({ast.unparse(function.args)})"


def _description(docstring: str) -> str:
    """A docstring as Markdown, in which a line `name: meaning` is an item of a list."""

    def item(found: re.Match) -> str:
        names = ", ".join(f"`{name}`" for name in found[1].split(", "))
        return f"- {names}: "

    text = re.sub(r"^([a-zA-Z_]+(?:, [a-z_]+)*): ", item, inspect.cleandoc(docstring), flags=re.M)
    text = re.sub(r"\n {4}", " ", text)
    text = re.sub(r"^(- .*\n)(?=[^-\n])", r"\1\n", text, flags=re.M)
    return text.replace("<", "&lt;")


def _members(node: ast.ClassDef) -> str:
    rows = []
    for member in node.body:
        if not isinstance(member, ast.FunctionDef) or not ast.get_docstring(member):
            continue
        if member.name.startswith("_"):
            continue
        is_property = any("property" in ast.unparse(each) for each in member.decorator_list)
        call = member.name if is_property else _signature(member.name, member)
        summary = ast.get_docstring(member).partition("\n\n")[0].replace("\n", " ")
        rows.append(f"| `{call}` | {summary} |")
    return "\n".join(["| Member | Meaning |", "|---|---|", *rows]) if rows else ""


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
        _description(ast.get_docstring(node)),
        _members(node) if isinstance(node, ast.ClassDef) else "",
        f"Example ([source](../{notebook.as_posix()})):",
        example,
    ]
    return "\n\n".join(filter(None, parts))


def reference() -> str:
    code = examples()
    return "\n\n".join(
        [code[""], *(_entry(name, code[name]) for name in code if name in finet.__all__)]
    )
