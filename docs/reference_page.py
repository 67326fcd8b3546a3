"""The text of reference.md, from the docstrings of the names that are listed here.

It reads signatures from the source, so that the page is the same under every Python.
"""

import ast
import importlib
import inspect
import itertools
import re
import textwrap
from collections.abc import Iterator
from pathlib import Path

FOR_USERS = {
    "perf_recipes": """
        registry Registry Recipe RecipeName Published ConfigContainer Model Cluster Dataset
        Tokenizer MixedPrecision Lora TASKS load save dumps parse_overrides find_gpu known_gpus
        RecipeError PluginError PluginWarning
    """,
    "perf_recipes_preflight": """
        check Problem Remedy ConfigError scale move for_engine for_task for_training with_weights
        set_steps set_epochs Layout
    """,
    "perf_recipes_planner": """
        estimate Estimate StepTime StageMemory ways_to_fit plan plan_smallest plan_deadline Plan
        Candidate budget Budget Assumptions calibrate Calibration
    """,
    "perf_recipes_megatron": "launch Launched report Report to_bridge",
}
FOR_PLUGIN_AUTHORS = {
    "perf_recipes": """
        hookimpl recipe recipes_in recipes_by_gpu Architecture LayerKind Count Natural Gpu Precision
        Suite
    """,
    "perf_recipes.tuning": "*",
    "perf_recipes.testing": "*",
    "perf_recipes_preflight": """
        error warning layout_error Finding rules_in LayerRules Matmul Switch Harm Trait TRAINED
        is_built_as_hybrid
    """,
    "perf_recipes_planner": "LayerCost Block Saved block_of normed_input norm_and_residual_width",
    "perf_recipes_megatron": "Launcher ProfileKey Job Site Mount",
    "perf_recipes_cli": """
        command option config_arguments json_option ConfigRequest Resolved Importer ImportRequest
        Imported Exporter Export MeasuredRun Speedup Profile
    """,
}
TOOLS = ("", "_preflight", "_planner", "_megatron", "_cli")
# Their fields are settings, which `show --format yaml` lists.
SECTIONS = ("Model", "Cluster", "Dataset", "Tokenizer", "MixedPrecision", "Lora")
INTRODUCTION = """# Python reference

These are the names that users and plugin authors are meant to use. The packages export others,
which our own tools share. Those [keep working](../CONTRIBUTING.md#two-promises) too.
A section's settings have Megatron Bridge's names, and `show --format yaml` lists them.
"""


def reference() -> str:
    parts = [INTRODUCTION]
    for heading, listing in (("For users", FOR_USERS), ("For plugin authors", FOR_PLUGIN_AUTHORS)):
        parts.append(f"## {heading}\n")
        for module in listing:
            entries = [_entry(module, name) for name in _names(module, listing[module])]
            parts += [f"### {module}\n", _code_block(entries)]
    parts.append("## Hooks\n")
    for tool in TOOLS:
        module = f"perf_recipes{tool}.hookspecs"
        specs = [node for node in _body(module) if isinstance(node, ast.FunctionDef)]
        parts += [f"### {module}\n", _code_block([_function(spec) for spec in specs])]
    return "\n".join(parts)


def listed_names() -> set[str]:
    """Return every name on the page, with its module."""
    listings = [*FOR_USERS.items(), *FOR_PLUGIN_AUTHORS.items()]
    return {f"{module}.{name}" for module, names in listings for name in _names(module, names)}


def _names(module: str, listed: str) -> list[str]:
    if listed != "*":
        return listed.split()
    functions = [node.name for node in _body(module) if isinstance(node, ast.FunctionDef)]
    return [name for name in functions if not name.startswith("_")]


def _code_block(entries: list[str]) -> str:
    return "```py\n" + "\n\n".join(entries) + "\n```\n"


def _body(module: str) -> list[ast.stmt]:
    path = inspect.getfile(importlib.import_module(module))
    return ast.parse(Path(path).read_text(encoding="utf-8")).body


def _entry(module: str, name: str) -> str:
    """Find where a name is defined, through the imports that export it, and describe it."""
    body = _body(module)
    for node, following in itertools.pairwise([*body, None]):
        if isinstance(node, ast.FunctionDef) and node.name == name:
            return _function(node)
        if isinstance(node, ast.ClassDef) and node.name == name:
            return _class(node)
        if isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) == name:
            heading = name if isinstance(node.value, ast.Call) else _unparse(node)
            return f"{heading}\n{_comment(_required(_text_of(following), name))}"
    for statement in body:
        for found in ast.walk(statement):
            if isinstance(found, ast.ImportFrom) and name in (alias.name for alias in found.names):
                return _entry(str(found.module), name)
    raise LookupError(f"{module} has no {name}")


def _function(node: ast.FunctionDef) -> str:
    decorators = [ast.unparse(decorator) for decorator in node.decorator_list]
    returned = f" -> {_unparse(node.returns)}" if node.returns else ""
    if "property" in decorators:
        heading = f"{node.name}{returned.replace(' ->', ':', 1)}  # Read only."
    else:
        arguments = _unparse(node.args).removeprefix("self").removeprefix("cls").removeprefix(", ")
        kind = "classmethod " if "classmethod" in decorators else ""
        heading = _wrapped(f"{kind}def {node.name}({arguments}){returned}")
    return f"{heading}\n{_comment(_required(ast.get_docstring(node), node.name))}"


def _class(node: ast.ClassDef) -> str:
    docstring = _required(ast.get_docstring(node), node.name)
    members = [textwrap.indent(member, "    ") for member in _members(node)]
    return "\n".join([f"class {node.name}", _comment(docstring), *members])


def _members(node: ast.ClassDef) -> Iterator[str]:
    """Yield a class's fields, its constructor, and its public methods that have a docstring."""
    for member, following in itertools.pairwise([*node.body, None]):
        if isinstance(member, ast.AnnAssign) and node.name not in SECTIONS:
            if not ast.unparse(member.target).startswith("_"):
                yield _field(member)
                if text := _text_of(following):
                    yield _comment(text)
        elif isinstance(member, ast.FunctionDef):
            if member.name == "__init__" and node.name not in SECTIONS:
                yield _wrapped(f"def __init__({_unparse(member.args).removeprefix('self, ')})")
            elif not member.name.startswith("_") and ast.get_docstring(member):
                yield _function(member)


def _field(node: ast.AnnAssign) -> str:
    field = f"{ast.unparse(node.target)}: {_unparse(node.annotation)}"
    if node.value is None:
        return field
    default = _unparse(node.value)
    if default.startswith("attrs.field("):
        if not (given := re.search(r"default=(\w+)[,)]|factory=|default=", default)):
            return field
        default = given[1] or "..."
    return f"{field} = {'...' if default.startswith(('attrs.', '_')) else default}"


def _unparse(node: ast.AST) -> str:
    return ast.unparse(node).replace("'", '"')


def _text_of(node: ast.stmt | None) -> str | None:
    """Return the docstring that follows an assignment."""
    if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
        return inspect.cleandoc(str(node.value.value))
    return None


def _required(docstring: str | None, name: str) -> str:
    if not docstring:
        raise SystemExit(f"{name} is in the reference, and needs a docstring")
    return docstring


def _comment(text: str) -> str:
    return "\n".join(f"    # {line}" for line in text.splitlines() if line)


def _wrapped(signature: str) -> str:
    return textwrap.fill(signature, 100, subsequent_indent=" " * 8, break_on_hyphens=False)
