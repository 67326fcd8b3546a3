"""A rehearsal of a recipe's whole depth and layout trains on one rank."""

import pytest

import tiny
from reference import LLAMA_70B, LORA, NANO, QWEN_235B

RECIPES = {
    "dense": [LLAMA_70B],
    "experts": [QWEN_235B, *tiny.EXPERT_WIDTH],
    "hybrid": [NANO, *tiny.EXPERT_WIDTH, *tiny.MAMBA_WIDTH],
}


@pytest.mark.parametrize("kind", RECIPES)
def test_a_rehearsal_trains_and_leaves_the_real_checkpoints_alone(
    launch, engine, data, tmp_path, kind
):
    (real := tmp_path / "real").mkdir()
    words = [*RECIPES[kind], *tiny.WIDTH, *tiny.FAST, *tiny.text(data), "--checkpoint-dir", real]
    job = launch(*words, "--rehearse")
    losses = engine.start(job).losses
    assert list(losses) == list(range(1, 11))
    assert losses[10] < losses[1] - 1
    assert (job / "rehearsal-checkpoints/iter_0000010").is_dir()
    assert list(real.iterdir()) == []


def test_a_lora_rehearsal_trains_adapters_and_checks_the_real_weights(launch, engine, data):
    depth = ["model.num_layers=4", "model.virtual_pipeline_model_parallel_size=null"]
    words = [LORA, *tiny.WIDTH, *depth, *tiny.FAST, *tiny.text(data, "sft"), "--rehearse"]
    job = launch(*words, tiny.weights(data / "llama"))
    losses = engine.start(job).losses
    assert losses[10] < losses[1]
    assert (
        b"linear_qkv.adapter" in (job / "rehearsal-checkpoints/iter_0000010/.metadata").read_bytes()
    )
    refused = engine.start(launch(*words, tiny.weights(data / "tokenizer"), out="wrong"))
    assert refused.exit_codes == [1]
    assert "holds no Megatron checkpoint" in refused.log
