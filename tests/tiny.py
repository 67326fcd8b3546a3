"""Overrides that make a recipe small enough to train on a CPU."""

import json

from reference import CP, LLAMA_8B, NANO, QWEN_30B

WIDTH = [
    "model.hidden_size=64", "model.ffn_hidden_size=128", "model.num_attention_heads=4",
    "model.num_query_groups=2", "model.kv_channels=16", "model.vocab_size=512",
    "model.seq_length=64", "dataset.num_workers=1",
]  # fmt: skip
SIZE = [*WIDTH, "model.num_layers=4", "train.global_batch_size=8"]
EXPERT_WIDTH = ["model.moe_router_topk=2", "model.moe_ffn_hidden_size=32"]
# HybridEP and CUDA graphs have no stand-in.
EXPERTS = [
    *EXPERT_WIDTH, "model.num_moe_experts=4", "model.moe_token_dispatcher_type=alltoall",
    "model.cuda_graph_impl=none", "model.cuda_graph_modules=[]",
    "comm_overlap.overlap_moe_expert_parallel_comm=false",
]  # fmt: skip
MAMBA_WIDTH = [
    "model.mamba_num_heads=8", "model.mamba_head_dim=16", "model.mamba_num_groups=2",
    "model.mamba_state_dim=16", "model.moe_shared_expert_intermediate_size=32",
]  # fmt: skip
FAST = ["optimizer.lr=3e-3", "validation.eval_iters=1"]

DENSE = [LLAMA_8B, *SIZE, *FAST]
DENSE_WITHOUT_CP = [*DENSE, f"{CP}=1"]
MOE = [QWEN_30B, *SIZE, *EXPERTS, *FAST]
HYBRID = [NANO, *SIZE, *EXPERTS, *MAMBA_WIDTH, *FAST, "model.hybrid_layer_pattern=ME*E"]


def text(data, name="corpus"):
    return ["--data", data / name, "--tokenizer", data / "tokenizer"]


def weights(folder):
    return f"checkpoint.pretrained_checkpoint={folder}"


def vision(data):
    names = ("vision_start", "vision_end", "image", "video")
    ids = zip(names, json.loads((data / "vision_tokens.json").read_text()), strict=True)
    return [
        "qwen3_vl_30b_a3b_pretrain_16gpu_h100_bf16", *EXPERTS, "optimizer.lr=3e-3",
        *(word.replace("seq_length=64", "seq_length=256") for word in SIZE),
        "model.pipeline_model_parallel_size=1", "model.expert_model_parallel_size=1",
        "model.vision_num_layers=3", "model.vision_hidden_size=32", "model.vision_ffn_hidden_size=64",
        "model.vision_num_attention_heads=2", "model.hf_config.vision_config.deepstack_visual_indexes=[0,1]",
        *(f"model.hf_config.{name}_token_id={number}" for name, number in ids),
        "--gpus", 1, "--data", data / "vision.jsonl", "--tokenizer", data / "processor",
    ]  # fmt: skip
