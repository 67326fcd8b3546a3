"""What an import derives. The expected values follow `validate_args` in Megatron-LM's arguments.py."""

import pytest

from importing import SMALL, imported
from reference import DATA

LOG = (DATA / "megatron_lm.log").read_text()
RUN_CONFIG = (DATA / "run_config.yaml").read_text()
EMBEDDING = "--account-for-embedding-in-pipeline-split"
LOSS = "--account-for-loss-in-pipeline-split"


@pytest.fixture
def from_text(tmp_path):
    def run(text, num_gpus=None):
        (tmp_path / "run.txt").write_text(text)
        return imported(tmp_path / "run.txt", "h100", num_gpus)

    return run


@pytest.fixture
def from_flags(from_text):
    return lambda flags: from_text(f"{SMALL} --bf16 {flags}", num_gpus=8)


@pytest.mark.parametrize(
    ("flags", "key", "value"),
    [
        ("--recompute-activations", "model.recompute_granularity", "selective"),
        ("--enable-cuda-graph", "model.cuda_graph_impl", "local"),
        ("--external-cuda-graph", "model.cuda_graph_impl", "transformer_engine"),
        ("--grad-reduce-in-bf16", "mixed_precision.grad_reduce_in_fp32", False),
        ("--sequence-parallel", "model.sequence_parallel", False),
        ("--sequence-parallel --tensor-model-parallel-size 2", "model.sequence_parallel", True),
        ("--vocab-size 50257", "model.vocab_size", 393 * 128),
        ("--weight-decay 0.05", "scheduler.start_weight_decay", 0.05),
        ("--weight-decay 0.05", "scheduler.end_weight_decay", 0.05),
        ("--train-samples 6400 --global-batch-size 64", "train.train_iters", 100),
        # With no global batch, each of the 8 / 2 replicas takes one micro-batch of 2.
        ("--context-parallel-size 2", "train.global_batch_size", 8),
        ("--num-experts 4 --moe-layer-freq [0]*3+[1]*5", "model.num_leading_dense_layers", 3),
    ],
)
def test_a_flag_means_what_it_does_in_megatron_lm(from_flags, flags, key, value):
    assert from_flags(flags).settings()[key] == value


@pytest.mark.parametrize(
    "flags",
    [
        "--num-layers 24",
        f"--num-layers 23 {EMBEDDING}",
        f"--num-layers 23 {LOSS}",
        f"--num-layers 22 {EMBEDDING} {LOSS}",
    ],
)
def test_the_embedding_and_the_loss_count_as_layers_in_virtual_stages(from_flags, flags):
    pipeline = "--pipeline-model-parallel-size 2 --num-layers-per-virtual-pipeline-stage 3"
    model = from_flags(f"{pipeline} {flags}").model
    assert model.virtual_pipeline_model_parallel_size == 24 // 2 // 3


def test_variables_that_the_launcher_sets_are_not_pinned(from_text):
    command = f"MASTER_ADDR=head NODE_RANK=3 NCCL_DEBUG=INFO python pretrain_gpt.py {SMALL} --bf16"
    assert dict(from_text(command, num_gpus=8).env_vars) == {"NCCL_DEBUG": "INFO"}


def test_a_secret_in_an_unknown_flag_is_not_kept(from_flags):
    assert from_flags("--hub-token 0123abc").model.not_imported == ["--hub-token"]


def test_a_log_states_its_vocabulary_after_its_arguments(from_text):
    padding = " > padded vocab (size: 50257) with 47 dummy tokens (new size: 50304)\n"
    assert from_text(LOG + padding).vocab_size == 50304


def test_a_run_configs_blend_has_each_weight_before_its_corpus(from_text):
    text = RUN_CONFIG.replace("  blend: null", "  blend: [[/data/web, /data/code], [0.7, 0.3]]")
    assert from_text(text).dataset.data_path == ["0.7", "/data/web", "0.3", "/data/code"]


def test_a_run_configs_layout_gets_megatron_cores_letters(from_text):
    layout = "parallel_layout: [[embedding, decoder], [decoder, mtp, loss]]"
    config = from_text(RUN_CONFIG.replace("parallel_layout: null", layout))
    assert config.model.pipeline_model_parallel_layout == "Et|tmL"
