import re
import shutil
import zipfile

import pytest

import manual
from reference import QWEN_30B, RECIPES, ROOT, VERSION, recipes_of

pytestmark = pytest.mark.slow


def test_the_readmes_first_command(fresh, checkout):
    shutil.copytree(checkout, fresh.folder, dirs_exist_ok=True)
    (command,) = [
        line
        for _, _, text in manual.blocks_of("README.md")
        for line in text.splitlines()
        if "pip install . " in line
    ]
    assert "13,011 tokens/s a GPU" in fresh.run(command)


def test_from_a_git_url(fresh, checkout):
    shutil.copytree(checkout, fresh.folder / "repository")
    fresh.run(
        "cd repository; git init -q; git add -A; git -c user.name=test -c user.email=test@example.com commit -qm test"
    )
    fresh.run(f"pip install git+{(fresh.folder / 'repository').as_uri()}; rm -rf repository")
    assert fresh.recipe_count() == len(RECIPES)
    assert "No problems" in fresh.run(f"perf-recipes check {QWEN_30B}")


def test_wheels_are_fit_to_publish(dist):
    wheels = list(dist.glob("*.whl"))
    assert len(wheels) == len([*ROOT.glob("plugins/*/pyproject.toml"), "core", "root"])
    for path in wheels:
        with zipfile.ZipFile(path) as wheel:
            names = wheel.namelist()
            metadata = wheel.read(
                next(name for name in names if name.endswith("/METADATA"))
            ).decode()
        headers, _, readme = metadata.partition("\n\n")
        assert "file://" not in metadata
        assert f"\nVersion: {VERSION}\n" in headers
        pins = re.findall(r"Requires-Dist: perf-recipes-[a-z-]+(.*)", headers)
        assert set(pins) <= {f"=={VERSION}"}
        assert "License-Expression: Apache-2.0" in headers
        assert "Megatron Bridge" in readme
        assert any(name.endswith("/LICENSE") for name in names)
        is_root = path.name.startswith("perf_recipes-")
        assert any(name.endswith("/py.typed") for name in names) != is_root
        assert any(name.endswith(".py") for name in names) != is_root


def test_families_come_and_go_by_name(fresh, dist):
    fresh.run(f"pip install --find-links {dist} perf-recipes-qwen")
    ours = [line for line in fresh.run("pip freeze").lower().split() if line.startswith("perf")]
    assert [line.replace("_", "-") for line in ours] == [
        f"perf-recipes-core=={VERSION}",
        f"perf-recipes-qwen=={VERSION}",
    ]
    assert fresh.recipe_count() == len(recipes_of("qwen"))
    fresh.run(f"pip install --find-links {dist} perf-recipes-llama")
    assert fresh.recipe_count() == len(recipes_of("qwen") + recipes_of("llama"))
    fresh.run("pip uninstall --yes perf-recipes-llama")
    assert fresh.recipe_count() == len(recipes_of("qwen"))


def test_the_tutorials_plugin_is_built_installed_and_tested(fresh, dist):
    (fresh.folder / "dist").symlink_to(dist)
    fresh.run("pip install --find-links dist perf-recipes-planner")
    printed = ""
    for language, title, text in manual.blocks_of("docs/plugins.md"):
        if title:
            fresh.write(f"exaone/{title}", text)
        elif language == "sh":
            printed += fresh.run(text)
    for fact in (
        "exaone_1b_pretrain_8gpu_h100_bf16_long",
        "No problems",
        "1 passed",
        "warning[site-budget]",
        "error[bottleneck-width]",
        "a bottleneck of 256",
        "the band is wider: bottleneck",
        "1.31 B",
    ):
        assert fact in printed
    assert fresh.recipe_count() == 3
