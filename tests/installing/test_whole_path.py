"""What a new user does, from the built wheels."""

import json

from logs import run_lines

TEAM_PROJECT = """
[build-system]
requires = ["hatchling"]
build-backend = "hatchling.build"

[project]
name = "team-recipes"
version = "1.0"
dependencies = ["perf-recipes-core", "perf-recipes-qwen"]
entry-points.perf_recipes.team = "team_recipes"

[tool.hatch.build.targets.wheel]
include = ["team_recipes.py"]
"""
TEAM_PLUGIN = '''
from perf_recipes import hookimpl, registry

def qwen3_30b_a3b_pretrain_16gpu_h100_bf16_team_config():
    """Qwen3 30B-A3B pretrain: 16x H100, BF16, EP=8."""
    cfg = registry.get("qwen3_30b_a3b_pretrain_16gpu_h100_bf16")
    cfg.model.expert_model_parallel_size = 8
    return cfg

@hookimpl
def perf_recipes_register():
    return [qwen3_30b_a3b_pretrain_16gpu_h100_bf16_team_config]

@hookimpl
def perf_recipes_check(config):
    from perf_recipes_preflight import Problem

    if config.model.expert_model_parallel_size > 8:
        yield Problem("error", "site-ep", "our network is too slow for EP above 8.", "set EP to 8")
'''


def test_accepting_a_new_b300_cluster(new_user):
    recipe = json.loads(new_user.run("perf-recipes list --gpu b300 --gpus 64 --published --json"))[
        0
    ]
    new_user.run(
        f"perf-recipes launch {recipe['name']} --container nemo.sqsh --mock-tokenizer --out accept"
    )
    assert "#SBATCH --nodes=8" in (new_user.folder / "accept/job.sbatch").read_text()
    seconds = 512 * 8192 / 64 / recipe["published"]["tokens_per_second_per_gpu"]
    for slowdown, status, verdict in (
        (1.02, 0, "98% of the published"),
        (1.25, 1, "80% of the published"),
    ):
        lines = run_lines(seconds * slowdown, batch=512, tflops=667 / slowdown)
        new_user.write("accept/logs/slurm.1.log", "\n".join(lines))
        assert verdict in new_user.run("perf-recipes report accept --min-ratio 0.95", status)


def test_moving_a_large_model_to_other_gpus_and_real_data(new_user):
    new_user.run(
        "perf-recipes plan qwen3_235b_a22b_pretrain_256gpu_h100_fp8cs model.seq_length=8192 "
        "--gpus 192 --gpu h200 --data /data/corpus --checkpoint-dir /data/run --save moved.yaml"
    )
    assert "No problems" in new_user.run("perf-recipes check moved.yaml --strict")
    new_user.run("perf-recipes launch moved.yaml --container nemo.sqsh --mount /data --out moved")
    settings = json.loads((new_user.folder / "moved/job.json").read_text())["settings"]
    assert (settings["cluster"]["gpu"], settings["cluster"]["num_gpus"]) == ("h200", 192)
    assert (settings["model"]["seq_length"], settings["dataset"]["data_path"]) == (
        8192,
        ["/data/corpus"],
    )
    assert not settings["model"]["moe_router_force_load_balancing"]
    assert "--plot needs matplotlib" in new_user.run(
        "perf-recipes estimate moved.yaml --plot a.png", 2
    )


def test_publishing_a_teams_variant_and_site_rule(new_user):
    name = "qwen3_30b_a3b_pretrain_16gpu_h100_bf16"
    new_user.write("team/pyproject.toml", TEAM_PROJECT)
    new_user.write("team/team_recipes.py", TEAM_PLUGIN)
    new_user.run("pip install ./team")
    try:
        assert f"{name}_team" in new_user.run("perf-recipes list --family team")
        assert "Published" not in new_user.run(f"perf-recipes show {name}_team")
        assert "No problems" in new_user.run(f"perf-recipes check {name}_team")
        assert "error[site-ep]" in new_user.run(f"perf-recipes launch {name} --out refused", 1)
        assert "EP=16" not in new_user.run(f"perf-recipes plan {name}_team")
    finally:
        new_user.run("pip uninstall --yes team-recipes")
