"""What a new user does, from the built wheels."""

import json

import pytest

import manual
from logs import run_lines
from reference import DATA, ROOT

pytestmark = pytest.mark.slow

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


def follow(user, page, until):
    """Write a page's files and run its commands."""
    before = (ROOT / page).read_text().partition(until)[0]
    for _, title, text in manual.blocks_of(page):
        if title:
            user.write(title, text)
        elif text in before:
            user.run("\n".join(line[2:] for line in text.splitlines() if line.startswith("$ ")))


def test_accepting_gb300_racks_on_nemo_26_08(new_user):
    follow(new_user, "docs/accepting.md", until="## Read the verdict")
    name = "december/gpt_oss_120b_pretrain_64gpu_gb300_fp8mx.64gpu.1"
    job = json.loads((new_user.folder / name / "job.json").read_text())
    assert (
        job["settings"]["cluster"] | {"gpu": "gb300", "engine": "0.6"} == job["settings"]["cluster"]
    )
    assert "#SBATCH --nodes=16" in (new_user.folder / name / "job.sbatch").read_text()
    assert "#SBATCH --nodes=144" in (new_user.folder / "racks/node-check/job.sbatch").read_text()
    assert (new_user.folder / "racks/node-check/check_speeds.py").exists()
    seconds = 1280 * 4096 / 64 / 33_024
    for slowdown, status, verdict, overall in (
        (1.02, 0, "98% of the published", "INCOMPLETE: 1 of"),
        (1.25, 1, "80% of the published", "FAIL: 0 of"),
    ):
        lines = run_lines(seconds * slowdown, batch=1280)
        new_user.write(f"{name}/logs/slurm.1.log", "\n".join(lines))
        assert verdict in new_user.run(f"perf-recipes report {name} --min-ratio 0.95", status)
        assert overall in new_user.run("perf-recipes report december --html customer.html", 1)


def test_fine_tuning_qwen3_8b_on_one_node(new_user):
    """tests/train has the training and the export, with a tiny model."""
    new_user.write(
        "tuning/Qwen3-8B/config.json",
        manual.files_of("docs/fine-tuning.md")["Qwen3-8B/config.json"],
    )
    turns = [{"role": "user", "content": "Hello"}, {"role": "assistant", "content": "Hi!"}]
    new_user.write("tuning/chat.jsonl", f"{json.dumps({'messages': turns})}\n" * 50)
    new_user.run(
        "cd tuning; perf-recipes plan --hf-config Qwen3-8B --task sft --weights /models/Qwen3-8B "
        "--data $PWD/chat.jsonl --gpus 8 --gpu h100 --save sft.yaml; "
        "perf-recipes launch sft.yaml --launcher torchrun --export $PWD/mine --out job"
    )
    job = json.loads((new_user.folder / "tuning/job/job.json").read_text())
    assert (job["settings"]["dataset"]["kind"], job["settings"]["optimizer"]["lr"]) == ("sft", 5e-6)
    assert str(new_user.folder / "tuning/mine") in json.dumps(job)
    new_user.write("tuning/chat.jsonl", "{broken\n")
    assert "line 1" in new_user.run(
        "cd tuning; perf-recipes launch sft.yaml --launcher torchrun --out other", 1
    )


def test_from_a_megatron_lm_log_to_flags_for_twice_the_gpus(new_user):
    steps = [line for line in run_lines(4.0, batch=256) if "Step Time" not in line]
    new_user.write("train.log", (DATA / "megatron_lm.log").read_text() + "\n".join(steps) + "\n")
    (commands,) = [
        text for _, _, text in manual.blocks_of("README.md") if "perf-recipes import" in text
    ]
    printed = new_user.run(commands)
    assert "Using the calibration site.json" in printed
    for line in ("export PET_NNODES=16", "--num-experts 8", "--global-batch-size 512"):
        assert line in printed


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
