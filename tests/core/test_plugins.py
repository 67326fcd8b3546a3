"""Plugins behind real entry points, each in a fresh interpreter."""

import json

import pytest

from reference import QWEN_30B, RECIPES

HEAD = "from perf_recipes import Gpu, hookimpl, registry\n"
VARIANT = f"""
def {QWEN_30B}_long_config():
    '''With 8k context.'''
    cfg = registry.get("{QWEN_30B}")
    cfg.model.seq_length = 8192
    return cfg

@hookimpl
def perf_recipes_register():
    return [{QWEN_30B}_long_config]
"""


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("import no_such_module", "No module named 'no_such_module'"),
        ("def (", "SyntaxError"),
        ("raise SystemExit(3)", "SystemExit"),
        ("def perf_recipes_register(): return []", "is @hookimpl missing"),
        ("@hookimpl\ndef perf_recipes_register(extra): return []", "extra"),
        (
            "@hookimpl\ndef perf_recipes_regster(): return []",
            "the nearest is perf_recipes_register",
        ),
        ("@hookimpl\ndef perf_recipes_register(): yield 1 / 0", "ZeroDivisionError"),
        ("@hookimpl\ndef perf_recipes_register(): return [len]", "is not named <model>_"),
        ("@hookimpl\ndef perf_recipes_check(cfg): return []", "has a wrong hook"),
        ("@hookimpl\ndef perf_recipes_commands(): return ['x']", "no click command"),
        ("@hookimpl\ndef perf_recipes_gpus(): return ['x']", "no Gpu"),
    ],
)
@pytest.mark.slow
def test_a_broken_plugin_takes_nothing_else_down(site, source, cause):
    site.add("broken", HEAD + source)
    done = site.cli("plugins", "--json")
    plugins = {plugin["name"]: plugin for plugin in json.loads(done.stdout)}
    assert cause in plugins["broken"]["problems"][0]
    assert "warning: plugin broken" in done.stderr
    assert sum(plugin["recipes"] for plugin in plugins.values()) == len(RECIPES)
    assert site.cli("check", QWEN_30B).returncode == 0


def test_a_plugin_may_use_the_registry_while_it_is_imported(site):
    site.add("early", f"{HEAD}PARENT = registry.get('{QWEN_30B}')\n{VARIANT}")
    done = site.cli("list", "--family", "early")
    assert "warning" not in done.stderr
    assert f"{QWEN_30B}_long" in done.stdout


def test_two_distributions_with_one_entry_point_name_are_both_named(site):
    site.add("team", HEAD + VARIANT, "first")
    site.add("team", HEAD + VARIANT, "second")
    done = site.cli("show", f"{QWEN_30B}_long")
    assert done.returncode == 2
    assert "team (first) and team (second)" in done.stderr
    assert site.cli("show", f"{QWEN_30B}_long", PERF_RECIPES_BLOCK_PLUGINS="first").returncode == 0


def test_a_blocked_plugin_is_not_even_imported(site):
    site.add("noisy", "raise RuntimeError")
    done = site.cli("plugins", PERF_RECIPES_BLOCK_PLUGINS="noisy, llama")
    assert (done.stderr, done.stdout.count("blocked")) == ("", 2)


def test_a_plugin_adds_a_gpu_a_rule_and_a_command(site):
    site.add(
        "ours",
        HEAD
        + """
@hookimpl
def perf_recipes_gpus():
    return [Gpu("H20", 95, 148, 296, None, 4000, 900, 8, 400, 8, 9.0)]

@hookimpl
def perf_recipes_check(config):
    from perf_recipes_preflight import Problem
    yield Problem("warning", "site-note", f"on {config.cluster.gpu}", "none needed")

@hookimpl
def perf_recipes_commands():
    import click
    return [click.Command("hello", callback=lambda: print("hello"))]

@hookimpl(optionalhook=True)
def perf_recipes_of_another_tool():
    pass
""",
    )
    done = site.cli("estimate", QWEN_30B, "--gpu", "h20")
    assert "warning[site-note]: on h20" in done.stderr
    assert "the band is wider: h20 with experts" in done.stdout
    assert "warning: plugin" not in done.stderr
    assert site.cli("hello").stdout == "hello\n"


def test_a_lookup_imports_nothing_heavy(site):
    program = f"import sys; from perf_recipes import registry; registry.get('{QWEN_30B}'); print(*sys.modules)"
    loaded = set(site.python("-c", program).stdout.split())
    assert "perf_recipes_planner.plugin" in loaded
    heavy = {"torch", "yaml", "click", "rich", "jinja2", "matplotlib", "difflib"}
    assert loaded.isdisjoint({*heavy, "perf_recipes_preflight"})
    assert [name for name in loaded if "00." in name] == ["perf_recipes_qwen.h100.qwen3_moe"]


def test_a_rule_that_misspells_a_setting_does_not_stop_the_check(site):
    site.add("rules", f"{HEAD}@hookimpl\ndef perf_recipes_check(config): return config.model.tp")
    done = site.cli("check", QWEN_30B)
    assert (done.returncode, site.cli("check", QWEN_30B, "--strict").returncode) == (0, 1)
    assert "plugin rules (rules): perf_recipes_check failed: UnknownSettingError" in done.stderr
