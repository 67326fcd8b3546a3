"""The estimate's state, against what the engine allocates for a full-size rank and saves."""

import json
from pathlib import Path

import pytest

import tiny
from perf_recipes import load
from perf_recipes_planner import estimate
from perf_recipes_planner.checkpoint_size import checkpoint_bytes
from reference import LLAMA_8B, NANO, QWEN_30B

# HybridEP and CUDA graphs have no stand-in, and hold no weights.
PLAIN = [
    "model.moe_token_dispatcher_type=alltoall",
    "model.cuda_graph_impl=none",
    "model.cuda_graph_modules=[]",
]
FP32_MOMENTS = ["optimizer.exp_avg_dtype=float32", "optimizer.exp_avg_sq_dtype=float32"]
JOBS = {
    "dense": [LLAMA_8B],
    "real training": [LLAMA_8B, "--data", "/corpus"],
    "no sharding": [
        LLAMA_8B,
        "optimizer.use_distributed_optimizer=false",
        "comm_overlap.overlap_param_gather=false",
    ],
    "precision-aware": [LLAMA_8B, "optimizer.use_precision_aware_optimizer=true"],
    "TP, PP, VP and CP": ["llama3_70b_pretrain_64gpu_h100_bf16"],
    "experts": [QWEN_30B, *PLAIN],
    "experts in a pipeline": ["qwen3_235b_a22b_pretrain_256gpu_h100_bf16", *PLAIN],
    "hybrid": [NANO, *PLAIN, "--mock-tokenizer"],
    "LoRA": ["llama3_70b_lora_8gpu_h100_bf16", tiny.weights("/weights")],
}


@pytest.mark.parametrize("kind", JOBS)
def test_weights_gradients_and_optimizer_state(launch, engine, kind):
    job = launch(*JOBS[kind])
    run = engine.run(job, Path(__file__).with_name("count_memory.py"))
    assert run.exit_codes == [0], run.log[-4000:]
    counted = json.loads((job / "counted.json").read_text())
    stage = estimate(load(job / "config.yaml")).stages[0]._asdict()
    estimated = {
        part: stage[f"dense_{part}_bytes"] + stage[f"expert_{part}_bytes"] for part in counted
    }
    # The engine pads each bucket of its buffers.
    assert estimated == pytest.approx(counted, rel=0.001)


# Wide enough that a checkpoint's records of its tensors hardly count.
WIDE = [word.replace("size=128", "size=4096") for word in tiny.DENSE_WITHOUT_CP]
BF16_MOMENTS = [
    "optimizer.use_precision_aware_optimizer=true",
    "optimizer.exp_avg_dtype=bfloat16",
    "optimizer.exp_avg_sq_dtype=bfloat16",
]
SAVING = {
    "narrow moments": BF16_MOMENTS,
    "narrow moments, for one layout": [
        *BF16_MOMENTS,
        "checkpoint.dist_ckpt_optim_fully_reshardable=false",
    ],
    "weights alone": ["+checkpoint.save_optim=false"],
}


@pytest.mark.parametrize("kind", SAVING)
def test_the_size_of_a_checkpoint(launch, engine, data, kind):
    words = [*WIDE, *tiny.text(data), *SAVING[kind]]
    job = launch(*words, "--gpus", 1, "--steps", 1)
    run = engine.start(job)
    assert run.exit_codes == [0], run.log[-4000:]
    written = sum(file.stat().st_size for file in job.glob("checkpoints/iter_*/*.distcp"))
    assert checkpoint_bytes(load(job / "config.yaml")) == pytest.approx(written, rel=0.03)
