from pathlib import Path

import pytest

from launching import IMAGE, directives, manifest, record
from perf_recipes import load, registry
from perf_recipes_planner import estimate
from perf_recipes_preflight import check, known_switches
from reference import GBS, QWEN_30B, QWEN_235B


@pytest.mark.parametrize("name", registry.names())
def test_every_recipe_shrinks_to_one_gpu_with_its_kinds_of_layer(launch, name):
    result = launch("checkpoint.pretrained_checkpoint=/weights", "--rehearse", recipe=name)
    assert result.exit_code == 0, result.stderr
    real, small = registry.get(name), load("job/config.yaml")
    assert small.cluster.num_gpus == 1
    assert small.model.num_layers == 4
    assert small.train.train_iters == 10
    # NVIDIA's MLPerf recipes have these two warnings at their full size too.
    inherited = {p.code for p in check(real)} & {"beyond-positions", "graph-allocator"}
    assert {p.code for p in check(small)} - {"passed-through", *inherited} == set()
    assert estimate(small).verdict == "fits"
    assert small.model.kinds == real.model.kinds
    if not real.model.csa_compress_ratios:  # Its kinds combine in more ways than four layers hold.
        assert set(small.model.layers) == set(real.model.layers)
    assert small.dataset == real.dataset
    if real.dataset.dataset_name and real.tokenizer.tokenizer_type == "NullTokenizer":
        assert small.tokenizer.tokenizer_model == real.model.hf_model_id
        assert "tokenizer-replaced" in result.stderr
    else:
        assert small.tokenizer == real.tokenizer
    assert small.peft == real.peft
    assert small.mixed_precision.name == real.mixed_precision.name
    assert small.model.mtp_num_layers == real.model.mtp_num_layers


def test_it_keeps_the_site_and_says_what_it_cannot_try(launch):
    words = [
        "--data",
        "/data/corpus",
        "--checkpoint-dir",
        "/data/run",
        "+logger.mlflow_experiment=real",
    ]
    words += [
        "--container",
        IMAGE,
        "--mount",
        "/data",
        "--time",
        "2-0",
        "--resubmit",
        "--sbatch=--segment=8",
    ]
    said = launch(*words, "--rehearse").stderr.splitlines()[-1]
    for aspect in (
        "EP=16",
        "resuming",
        "+logger.mlflow_experiment",
    ):
        assert aspect in said
    assert {
        "--nodes=1",
        "--gpus-per-node=1",
        "--time=30",
        f"--job-name=rehearsal-{QWEN_30B}",
    } <= set(directives())
    assert {"--requeue", "--segment=8", "--exclusive"}.isdisjoint(directives())
    assert "/data:/data" in Path("job/job.sbatch").read_text()
    assert "/data/run" not in str(record()["settings"])


def test_it_is_refused_where_the_real_job_would_be(launch, tmp_path):
    assert launch(f"{GBS}=1000", "--rehearse").exit_code == 1
    assert (
        "inside the real run's"
        in launch("--data", "/d", "--checkpoint-dir", tmp_path, "--rehearse").stderr
    )


def test_on_kubeflow_it_leaves_the_real_jobs_name_and_volume_alone(launch):
    words = [
        "--launcher",
        "kubeflow",
        "--container",
        IMAGE,
        "--mount",
        "shared:/data",
        "--job-name",
        "a" * 47,
    ]
    assert (
        launch(
            *words,
            "--data",
            "/data/a",
            "--checkpoint-dir",
            "/data/run",
            "--rehearse",
            recipe=QWEN_235B,
        ).exit_code
        == 0
    )
    assert manifest()["metadata"]["name"] == "rehearsal-" + "a" * 38
    assert (
        "/data/run"
        not in Path("job/trainjob.yaml").read_text() + Path("job/config.yaml").read_text()
    )


@pytest.mark.parametrize(
    ("name", "kept", "untried"),
    [
        (QWEN_30B, ["CUDA graphs of the router", "the fused router"], "the hybridep dispatcher"),
        ("llama3_70b_pretrain_64gpu_gb200_fp8cs", ["FSDP", "offload of layers"], "the network"),
        ("llama3_8b_pretrain_8gpu_gb200_fp8cs", ["the whole-step CUDA graph"], "the network"),
        ("qwen3_30b_a3b_pretrain_8gpu_b300_fp8mx", ["the op fuser"], "the ncclep dispatcher"),
    ],
)  # fmt: skip
def test_it_keeps_every_switch_that_one_gpu_can_run(launch, name, kept, untried):
    said = launch("--rehearse", recipe=name).stderr.splitlines()[-1]
    small = load("job/config.yaml")
    assert set(kept) <= {switch.name for switch in known_switches(small) if switch.is_on(small)}
    assert untried in said


@pytest.mark.parametrize("source", ["job", "job/config.yaml", "./job/"])
def test_a_rehearsal_does_not_replace_the_config_that_it_is_made_from(cli, launch, source):
    assert launch().exit_code == 0
    real = Path("job/config.yaml").read_bytes()
    result = cli("launch", source, "--out", "job", "--force", "--rehearse")
    assert result.exit_code == 2
    assert "give it another --out" in " ".join(result.stderr.split())
    assert Path("job/config.yaml").read_bytes() == real
    assert cli("launch", source, "--out", "trial", "--rehearse").exit_code == 0
