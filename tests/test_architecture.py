"""The shape of the code: imports go one way, and no tool names a model."""

import importlib
import importlib.metadata
import re
import sys

import pytest

from import_graph import find_cycle, modules_in
from reference import ROOT

FAMILIES = ("llama", "qwen", "qwen_vl", "nemotronh", "deepseek", "gpt_oss", "kimi", "glm", "untuned")  # fmt: skip
FAMILY_WORDS = r"(?i)llama(?!2Tokenizer)|qwen|nemotron|deepseek|kimi|glm|mi[sx]tral|gemma|siglip|minimax|olmoe|sparse.attention|dsa_indexer|\bcsa_|mhc|hyper.connection|gpt.?oss|\bmla|_mla|latent.attention|lora_rank|sinks?\b"
DEPENDS_ON = {
    "core": (),
    **dict.fromkeys((*FAMILIES, "preflight"), ("core",)),
    "kimi": ("core", "deepseek"),
    "glm": ("core", "deepseek"),
    "cli": ("core", "preflight"),
    **dict.fromkeys(("megatron", "planner"), ("core", "preflight", "cli")),
}
TOOLS = [member for member in DEPENDS_ON if member not in FAMILIES]
# A family's rules.py and cost.py are imported only by the hook of the tool that they are for, so
# they may import that tool although the family does not depend on it.
MODULES_FOR_TOOLS = {"rules": ("preflight",), "cost": ("preflight", "planner")}
PUBLIC_MODULES = {
    "perf_recipes.hookspecs",
    "perf_recipes.testing",
    "perf_recipes.tuning",
    # Kimi and GLM are built on DeepSeek's kinds of layer.
    "perf_recipes_deepseek.common",
    "perf_recipes_deepseek.models",
    "perf_recipes_deepseek.plugin",
    "perf_recipes_deepseek.sparse_attention",
}


def package_of(member):
    return "perf_recipes" if member == "core" else f"perf_recipes_{member}"


def modules_of(member):
    return modules_in(ROOT / ("core" if member == "core" else f"plugins/{member}") / "src")


def imports_from_other_members(module):
    own_package = module.name.partition(".")[0]
    return [
        imported
        for imported in module.imports()
        if imported.package.startswith("perf_recipes") and imported.package != own_package
    ]


def is_public(imported):
    if imported.module in PUBLIC_MODULES or str(imported) in PUBLIC_MODULES:
        return True
    if imported.module != imported.package:
        return False
    exported = getattr(importlib.import_module(imported.package), "__all__", ())
    return imported.name is None or imported.name in exported


def test_every_member_is_held_to_these_rules():
    plugins = {project.parent.name for project in ROOT.glob("plugins/*/pyproject.toml")}
    assert {"core", *plugins} == set(DEPENDS_ON)


@pytest.mark.parametrize("member", DEPENDS_ON)
def test_imports_go_one_way(member):
    dependencies = set(map(package_of, DEPENDS_ON[member]))
    used = set()
    for module in modules_of(member):
        tools = MODULES_FOR_TOOLS.get(module.path.stem, ()) if member in FAMILIES else ()
        packages = {imported.package for imported in imports_from_other_members(module)}
        assert packages <= {*dependencies, *map(package_of, tools)}, module.name
        used |= packages
    assert dependencies <= used


@pytest.mark.parametrize("member", DEPENDS_ON)
def test_the_metadata_names_the_members_that_are_imported(member):
    required = " ".join(importlib.metadata.requires(f"perf-recipes-{member}"))
    assert set(re.findall(r"perf-recipes-(\w+)", required)) == set(DEPENDS_ON[member])


@pytest.mark.parametrize("member", DEPENDS_ON)
def test_only_public_names_are_imported_from_other_members(member):
    private = [
        f"{module.name} imports {imported}"
        for module in modules_of(member)
        for imported in imports_from_other_members(module)
        if not is_public(imported)
    ]
    assert not private


@pytest.mark.parametrize("member", DEPENDS_ON)
def test_no_package_has_a_cycle_of_imports(member):
    cycle = find_cycle(modules_of(member))
    assert not cycle, " imports ".join(cycle)


@pytest.mark.parametrize(
    "statement",
    [
        "import shop.parts.catalog",
        "from shop.parts.catalog import find",
        "from shop.parts import catalog",
        "from shop import find",
        "from .parts import catalog",
        "from .parts.catalog import find",
        "from . import find",
        "import shop.parts.other",  # This runs parts/__init__.py first.
    ],
)
def test_a_cycle_is_found_however_it_is_written(tmp_path, statement):
    package = tmp_path / "shop"
    (package / "parts").mkdir(parents=True)
    (package / "__init__.py").write_text("from shop.parts.catalog import find")
    (package / "parts/__init__.py").write_text("from . import catalog")
    (package / "parts/catalog.py").write_text("from .. import errors")
    (package / "parts/other.py").touch()
    (package / "errors.py").touch()
    assert find_cycle(modules_in(tmp_path)) is None

    (package / "errors.py").write_text(f"def explain():\n    {statement}")
    assert "shop.errors" in find_cycle(modules_in(tmp_path))


@pytest.mark.parametrize("member", TOOLS)
def test_a_packages_hook_specs_are_in_one_file(member):
    specifying = [module.name for module in modules_of(member) if "@hookspec" in module.text]
    assert specifying == [f"{package_of(member)}.hookspecs"]


@pytest.mark.parametrize("member", DEPENDS_ON)
def test_no_hook_is_called_directly(member):
    for module in modules_of(member):
        assert not re.search(r"(?<!def )\bperf_recipes_\w+\(", module.text), module.name


@pytest.mark.parametrize("member", TOOLS)
def test_no_tool_names_a_family(member):
    modules = modules_of(member)
    assert not [module.name for module in modules if re.search(FAMILY_WORDS, module.text)]


def test_what_runs_in_the_container_needs_only_the_engine_and_its_own_dependencies():
    in_job = "perf_recipes_megatron.in_job"
    scripts = [module for module in modules_of("megatron") if module.parent == in_job]
    packages = {
        imported.package
        for script in scripts
        for imported in script.imports()
        if imported.module != in_job  # For type checkers. tests/train runs without it.
    }
    siblings = {script.path.stem for script in scripts}
    assert packages - siblings - sys.stdlib_module_names == {
        "megatron",
        "torch",
        "transformers",
        "huggingface_hub",
        "datasets",
        "yaml",
        "pyarrow",
        "safetensors",
    }
