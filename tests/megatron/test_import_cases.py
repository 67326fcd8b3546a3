"""Runs as users have them: of older releases and forks, at the limits, and with faults."""

from pathlib import Path

import pytest

from importing import SMALL
from perf_recipes import load
from perf_recipes_planner import estimate
from reference import DATA

CASES = {path.name: path.read_text() for path in (DATA / "import").iterdir()}
COMMAND = f"torchrun --nproc-per-node 8 pretrain_gpt.py {SMALL} --bf16"
TP = f"{COMMAND} --tensor-model-parallel-size 2"
LIKE_OLMOE = (
    f"{COMMAND} --num-experts 64 --qk-layernorm --normalization RMSNorm --swiglu "
    "--position-embedding-type rope --disable-bias-linear --hidden-dropout 0"
)
EIGHT_EXPERTS = CASES["deepspeed_dense.log"].replace("[1]", "[8]")


@pytest.fixture
def bring(cli):
    """Import a case by its name, or a text, as mine.yaml."""

    def run(case, gpu="h100"):
        Path("run.txt").write_text(CASES.get(case, case))
        return cli("import", "run.txt", "--gpu", gpu, "--save", "mine.yaml")

    return run


def short(value):
    return str(value)[-30:].strip()


@pytest.mark.parametrize(
    ("case", "key", "value"),
    [
        ("comment.sh", "model.tensor_model_parallel_size", 1),
        ("redirect.sh", "model.tensor_model_parallel_size", 2),
        ("sbatch.sh", "cluster.num_gpus", 64),
        ("deepspeed_dense.log", "model.num_moe_experts", None),
        (EIGHT_EXPERTS, "model.num_moe_experts", 8),
        (EIGHT_EXPERTS, "model.moe_layer_freq", 2),
        ("checkpoint_activations.log", "model.recompute_granularity", "full"),
        ("checkpoint_activations.log", "model.recompute_num_layers", 1),
        (f"{COMMAND} --activations-checkpoint-method block", "model.recompute_method", "block"),
        (f"{COMMAND} --checkpoint-num-layers 2", "model.recompute_granularity", None),
        ("stale_vocab_size.log", "model.vocab_size", 50304),
        ("own_tokenizer.sh", "model.vocab_size", None),
        ("blend_per_split.yaml", "dataset.data_path", ["0.7", "/data/web", "0.3", "/data/code"]),
        ("blend_per_split.yaml", "dataset.split", "100,0,0"),
        (f"{COMMAND} --train-data-path /a --valid-data-path /b", "dataset.data_path", ["/a"]),
    ],
    ids=short,
)
def test_the_config_is_the_run(bring, case, key, value):
    bring(case)
    assert load("mine.yaml").settings()[key] == value


@pytest.mark.parametrize(
    "case",
    [
        "mla_default_dropout.sh",
        "mla_qkv_bias.sh",
        "rope_scaling_experts.sh",
        "deepspeed_dense.log",
        "blend_per_split.yaml",
    ],
)
def test_a_run_that_trains_has_no_error(cli, bring, case):
    bring(case)
    assert cli("check", "mine.yaml").exit_code == 0
    assert cli("estimate", "mine.yaml").exit_code == 0


def test_only_launch_objects_to_a_model_that_bridge_cannot_build(cli, bring):
    bring("mla_qkv_bias.sh")
    assert "runs it in Megatron-LM" in cli("launch", "mine.yaml", "--out", "job").stderr
    assert not Path("job").exists()


def test_rope_scaling_goes_back_to_megatron_lm(cli, bring):
    bring("rope_scaling_experts.sh")
    assert "--use-rope-scaling" in cli("show", "mine.yaml", "--format", "megatron-lm").stdout


def test_a_logs_own_vocabulary_counts(bring):
    bring("stale_vocab_size.log")
    layers, embeddings = 24 * 12 * 2048**2, (50304 + 2048) * 2048
    assert estimate(load("mine.yaml")).parameters == pytest.approx(layers + embeddings, rel=0.005)


@pytest.mark.parametrize(
    ("case", "cause"),
    [
        ("layers.sh", "model.num_layers must be a whole number from 1 to 4,096"),
        (f"{COMMAND} --num-experts 99999999", "model.num_moe_experts must be"),
        (EIGHT_EXPERTS.replace("[8]", "[8, 16]"), "differ in their number of experts"),
    ],
    ids=short,
)
def test_a_model_that_no_config_holds_is_refused(bring, case, cause):
    result = bring(case)
    assert result.exit_code == 2
    assert cause in result.stderr


@pytest.mark.slow
@pytest.mark.parametrize(
    ("shards", "entry", "is_kept"),
    [(26_000, "1 /d/{}", False), (20_000, "1 /d/{}", True), (20_000, "1 /d/{:040}", False)],
)
def test_a_long_blend_gives_a_file_that_opens(bring, shards, entry, is_kept):
    result = bring(f"{COMMAND} --data-path {' '.join(map(entry.format, range(shards)))}")
    assert bool(load("mine.yaml").dataset.data_path) == is_kept
    assert ("too long for a config file" in result.stderr) != is_kept


@pytest.mark.parametrize(
    ("case", "note"),
    [
        ("tp_no_connections.sh", "without CUDA_DEVICE_MAX_CONNECTIONS=1"),
        (f"CUDA_DEVICE_MAX_CONNECTIONS=8 {TP}", "without CUDA_DEVICE_MAX_CONNECTIONS=1"),
        ("tpoverlap_nosp.sh", "refuses --tp-comm-overlap"),
        (f"{COMMAND} --sequence-parallel --tp-comm-overlap", "refuses --tp-comm-overlap"),
        (f"{COMMAND} --checkpoint-activations", "refuses --checkpoint-activations"),
        (f"{COMMAND} --tokenizer-type GPT2BPETokenizer", "not from --vocab-size 32000"),
        (f"{COMMAND} --train-data-path /a --valid-data-path /b", "--valid-data-path"),
        (CASES["blend_per_split.yaml"].replace("- null", "- [[/v], null]", 1), "validation data"),
        (TP, "TP=2 runs without sequence parallelism"),
        (f"{TP} --sequence-parallel", "TP=2 does not overlap"),
    ],
    ids=short,
)
def test_import_says_what_check_cannot(bring, case, note):
    assert note in bring(case).stderr


@pytest.mark.parametrize(
    ("variable", "gpu"), [("CUDA_DEVICE_MAX_CONNECTIONS=1", "h100"), ("", "b200")]
)
def test_a_tuned_command_that_megatron_lm_takes_gets_no_remark(bring, variable, gpu):
    result = bring(f"{variable} {TP} --sequence-parallel --tp-comm-overlap", gpu)
    assert result.exit_code == 0
    assert "Megatron-LM refuses" not in result.stderr
    assert "note: TP" not in result.stderr


def test_a_note_names_the_architecture_that_was_chosen(bring):
    assert "taken as Qwen3MoeForCausalLM" in " ".join(bring(LIKE_OLMOE).stderr.split())


def test_a_note_says_that_no_architecture_was_chosen(bring):
    assert "model_type is megatron" in " ".join(bring("deepspeed_dense.log").stderr.split())
