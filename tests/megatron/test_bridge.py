"""Without the engine. tests/engine covers the hand-off itself."""

from reference import QWEN_30B

PROGRAM = f"""
from perf_recipes import RecipeError, registry
from perf_recipes_megatron import to_bridge
try:
    to_bridge(registry.get("{QWEN_30B}"))
except RecipeError as error:
    print(error)
"""


def test_a_missing_engine_is_named(site):
    assert "Megatron Bridge 0.8.0 is needed here" in site.python("-c", PROGRAM).stdout


def test_an_untested_version_is_named(site):
    (site.folder / "megatron/bridge").mkdir(parents=True)
    (site.folder / "megatron_bridge-0.7.0.dist-info").mkdir()
    (site.folder / "megatron_bridge-0.7.0.dist-info/METADATA").write_text(
        "Name: megatron-bridge\nVersion: 0.7.0\n"
    )
    done = site.python("-c", PROGRAM)
    assert "Megatron Bridge 0.7.0 is untested" in done.stderr
    assert "Megatron Bridge 0.7.0 lacks something" in done.stdout
