"""The shape of the code: imports go one way, and no tool names a model."""

import ast
import graphlib
import importlib.metadata
import re
import sys

import pytest

from reference import ROOT

FAMILIES = ("llama", "qwen", "qwen_vl", "nemotronh", "deepseek", "gpt_oss", "kimi")
FAMILY_WORDS = r"(?i)llama(?!2Tokenizer)|qwen|nemotron|deepseek|kimi|gpt.?oss|\bmla|_mla|latent.attention|lora_rank|sinks?\b"
FOR_TOOLS = ("rules", "cost")
DEPENDS_ON = {
    "core": (),
    **dict.fromkeys((*FAMILIES, "preflight"), ("core",)),
    "kimi": ("core", "deepseek"),
    "cli": ("core", "preflight"),
    **dict.fromkeys(("megatron", "planner"), ("core", "preflight", "cli")),
}


def package_of(member):
    return "perf_recipes" if member == "core" else f"perf_recipes_{member}"


def sources_of(member):
    sources = list(
        (ROOT / ("core" if member == "core" else f"plugins/{member}") / "src").rglob("*.py")
    )
    assert sources
    return sources


def imports_of(source):
    for node in ast.walk(ast.parse(source.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield node.module


@pytest.mark.parametrize("member", DEPENDS_ON)
def test_imports_go_one_way_through_public_names_as_the_metadata_says(member):
    own = package_of(member)
    # A kind of layer's rules and cost are imported only by the tool that they are for.
    sources = [s for s in sources_of(member) if member not in FAMILIES or s.stem not in FOR_TOOLS]
    imported = {name for source in sources for name in imports_of(source)}
    imported = {re.sub(r"(deepseek)\.(common|models)$", r"\1", name) for name in imported}
    foreign = {
        name for name in imported if name.startswith("perf_recipes") and name.split(".")[0] != own
    }
    assert foreign == set(map(package_of, DEPENDS_ON[member]))
    required = importlib.metadata.requires(f"perf-recipes-{member}")
    assert set(re.findall(r"perf-recipes-(\w+)", " ".join(required))) == set(DEPENDS_ON[member])


@pytest.mark.parametrize("member", [member for member in DEPENDS_ON if member not in FAMILIES])
def test_no_tool_names_a_family(member):
    assert not [s.name for s in sources_of(member) if re.search(FAMILY_WORDS, s.read_text())]


def test_what_runs_in_the_container_needs_only_the_engine_and_its_own_dependencies():
    sources = [s for s in sources_of("megatron") if s.parent.name == "in_job"]
    imported = {module for source in sources for module in imports_of(source)}
    imported.remove(
        "perf_recipes_megatron.in_job"
    )  # For type checkers. tests/train runs without it.
    packages = {module.split(".")[0] for module in imported} - {source.stem for source in sources}
    assert packages - sys.stdlib_module_names == {
        "megatron",
        "torch",
        "transformers",
        "huggingface_hub",
        "datasets",
        "yaml",
        "pyarrow",
        "safetensors",
    }


def test_the_core_has_no_import_circle():
    base = ROOT / "core/src"
    modules = {
        ".".join(source.relative_to(base).with_suffix("").parts).removesuffix(".__init__"): source
        for source in sources_of("core")
    }
    graph = {name: set(imports_of(source)) & modules.keys() for name, source in modules.items()}
    # `from package import module` names the package.
    for name in graph:
        graph[name] -= {"perf_recipes", name}
    assert "perf_recipes.plugins" in graphlib.TopologicalSorter(graph).static_order()
