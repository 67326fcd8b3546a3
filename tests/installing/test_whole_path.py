"""What a new user does, from the built wheels."""

import json
import math

import pytest

import manual
from accepting import add_log, check_nodes, jobs_in, run_at
from checkpoints import save_checkpoint
from logs import run_lines
from reference import DATA, MODELS, PUBLISHED, ROOT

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


def test_finding_the_slow_one_of_eight_gb200_racks(new_user):
    """tests/train has a suite on a real Slurm. Here the logs are made up."""
    new_user.run(
        "perf-recipes accept --gpu gb200 --container /images/nemo-26.08.sqsh "
        "--nodes 'n[000-143]' --each rack --out hall"
    )
    jobs = jobs_in(new_user.folder / "hall")
    assert len(jobs) == 8
    published = PUBLISHED[jobs[0].name.partition(".")[0]]["tokens_per_second_per_gpu"]
    for rack, job in enumerate(jobs):
        run_at(job, published * (0.86 if rack == 4 else 1), host=f"n{18 * rack:03}")
    # A GB200 is over twice as fast as the H100 that the simulated fleet has by default.
    speeds = {"matmul_tflops": 2.8, "memory_gb_per_second": 2.5, "all_reduce_gb_per_second": 1.9}
    shares = {(name, None, None): share for name, share in speeds.items()}
    check_nodes(new_user.folder / "hall", shares=shares | {("matmul_tflops", 80, 2): 1.8})

    printed = new_user.run("perf-recipes report hall --html hall.html", 1)
    page = (new_user.folder / "hall.html").read_text()
    for text in (printed, page):
        assert "7 of 8 jobs passed" in text
        assert "Slower than the others: rack5 (n[072-089])" in text
        assert "--exclude=n080" in text
    assert "<script" not in page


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


@pytest.mark.parametrize("model", ["gemma-3-1b-it", "gemma-3-27b-it"])
def test_lora_on_gemma_3_with_an_alpaca_file(new_user, model):
    """tests/train/test_gemma.py has the training and the merged model, at a tiny size."""
    new_user.write(f"{model}/base/config.json", json.dumps(MODELS[f"google/{model}"]))
    row = {"instruction": "Name a colour.", "input": "", "output": "Blue."}
    new_user.write(f"{model}/alpaca.json", json.dumps([row] * 500))
    new_user.run(
        f"cd {model}; perf-recipes plan --hf-config base --task lora --weights /models/gemma "
        "--data $PWD/alpaca.json --gpus 8 --gpu h100 --save lora.yaml; "
        "perf-recipes launch lora.yaml --launcher torchrun --export $PWD/mine --merge --out job"
    )
    job = json.loads((new_user.folder / model / "job/job.json").read_text())
    assert job["settings"]["peft"]["dim"] == 32
    assert job["export"]["folder"] == str(new_user.folder / model / "mine")
    assert job["export"]["merge"]


def test_a_new_model_with_experts_from_its_budget_to_its_long_context_stage(new_user):
    """The logs and checkpoints are made up. tests/train/test_long_runs.py has real ones."""
    folder = new_user.folder / "experts"
    shape = {"hidden_size": 4096, "num_attention_heads": 64, "moe_intermediate_size": 1280}
    new_user.write("experts/ours/config.json", json.dumps(MODELS["Qwen/Qwen3-30B-A3B"] | shape))

    def run(command, status=0):
        return " ".join(new_user.run(f"cd experts; perf-recipes {command}", status).split())

    def settings(job):
        return json.loads((folder / job / "job.json").read_text())["settings"]

    model = "--hf-config ours train.global_batch_size=3072 model.seq_length=4096 --gpu h100"
    run(f"plan {model} --gpus 256,512,1024 --tokens 4T --price 3 --html budget.html")
    assert "1024 x h100" in (folder / "budget.html").read_text()

    paths = "--data /data/corpus --tokenizer /data/tokenizer --checkpoint-dir $PWD/run"
    site = "--container nemo.sqsh --mount /data --mount $PWD --resubmit --time 4:00:00"
    run(f"plan {model} --gpus 512 --tokens 4T {paths} --save run.yaml")
    run(f"launch run.yaml {site} --out job")
    steps = math.ceil(4e12 / (3072 * 4096))
    assert settings("job")["train"]["train_iters"] == steps

    save_checkpoint(folder / "job", 500)
    lines = run_lines(7.3, range(1, 621), batch=3072, total=steps)
    add_log(folder / "job", [*lines, "srun: error: Node failure on n017"])
    assert "--sbatch=--exclude=n017" in run("report job", 1)

    run("plan job --gpus 384 --save fewer.yaml")
    assert "resumes from step 500" in run(f"launch fewer.yaml {site} --out fewer")
    assert settings("fewer")["cluster"]["num_gpus"] == 384
    for kept in ("train_iters", "global_batch_size"):
        assert settings("fewer")["train"][kept] == settings("job")["train"][kept]
    assert settings("fewer")["scheduler"] == settings("job")["scheduler"]

    stage = "model.seq_length=32768 --weights $PWD/run --checkpoint-dir $PWD/long --tokens 200B"
    assert "this is a new stage" in run(f"plan fewer {stage} --save long.yaml")
    assert f"starts at step 1, from {folder / 'run'}" in run(f"launch long.yaml {site} --out stage")
    assert settings("stage")["train"]["global_batch_size"] == 3072 // 8
    assert settings("stage")["checkpoint"]["save"] == str(folder / "long")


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
