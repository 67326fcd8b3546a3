"""Which module imports which, read from the source.

Every form counts: `import a.b`, `from a import b`, a relative import, and an import inside a
function or under `TYPE_CHECKING`. Only the annotations of hook specs are exempt.
"""

import ast
import graphlib
import importlib.util
from pathlib import Path
from typing import NamedTuple


class Import(NamedTuple):
    module: str
    name: str | None = None
    """What `from module import name` takes. It may be a module itself."""

    @property
    def package(self):
        return self.module.partition(".")[0]

    def __str__(self):
        return f"{self.module}.{self.name}" if self.name else self.module


class Module(NamedTuple):
    name: str
    path: Path

    @property
    def text(self):
        return self.path.read_text(encoding="utf-8")

    @property
    def parent(self):
        """The package that its relative imports start from."""
        return self.name if self.path.stem == "__init__" else self.name.rpartition(".")[0]

    def imports(self):
        tree = ast.parse(self.text)
        # Specs name the types of the modules that call them. Only a type checker imports those.
        is_specs = self.path.stem == "hookspecs"
        for node in tree.body if is_specs else ast.walk(tree):
            if isinstance(node, ast.Import):
                yield from (Import(alias.name) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                written = "." * node.level + (node.module or "")
                module = importlib.util.resolve_name(written, self.parent)
                yield from (Import(module, alias.name) for alias in node.names)


def modules_in(folder):
    """Every module under a `src` folder."""
    modules = []
    for path in sorted(folder.rglob("*.py")):
        dotted = ".".join(path.relative_to(folder).with_suffix("").parts)
        modules.append(Module(dotted.removesuffix(".__init__"), path))
    assert modules
    return modules


def packages_above(name):
    """`a.b.c` lies in `a` and `a.b`."""
    parts = name.split(".")
    return {".".join(parts[:length]) for length in range(1, len(parts))}


def needed_by(module, known):
    """The modules among `known` that the imports of this module run."""
    needed = set()
    for imported in module.imports():
        # The scripts of a job folder import each other by their bare names.
        sibling = f"{module.parent}.{imported.module}" if module.parent.endswith(".in_job") else ""
        for target in (str(imported), imported.module, sibling):
            if target in known:
                # The packages above the importer itself have already started to load.
                on_the_way = packages_above(target) - packages_above(module.name)
                needed |= {target, *on_the_way}
                break
    return needed - {module.name}


def find_cycle(modules):
    """One cycle of imports, in which each module imports the next, or None."""
    known = {module.name for module in modules}
    graph = {module.name: needed_by(module, known) for module in modules}
    try:
        graphlib.TopologicalSorter(graph).prepare()
    except graphlib.CycleError as error:
        return error.args[1][::-1]
    return None
