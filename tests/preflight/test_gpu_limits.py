"""What only a GPU enforces. The multiples are those in Transformer Engine 2.21's source."""

import pytest

from perf_recipes import parse_overrides
from perf_recipes_preflight import check
from reference import CP, ETP, LLAMA_8B, MBS, NANO, QWEN_30B, SUPER_B300, TP, edited

SP = f"{TP}=4 model.sequence_parallel=true"


def codes(recipe, words):
    return {problem.code for problem in check(edited(recipe, parse_overrides(words.split())))}


@pytest.mark.parametrize(
    ("precision", "gpu", "words", "refused", "taken"),
    [
        ("fp8cs", "h100", SP, 4092, 4064),
        ("fp8ds", "h100", SP, 4080, 4064),
        ("fp8cs", "h100", "", 4088, 4080),
        ("fp8cs", "b200", "", 4092, 4088),
        ("fp8cs", "h100", f"{TP}=4", 4088, 4080),
        ("fp8cs", "h100", f"{CP}=2", 4080, 4064),
        ("fp8cs", "h100", f"{MBS}=2", 4092, 4088),
        ("fp8mx", "b200", "", 4080, 4064),
        ("fp8mx", "b200", SP, 4032, 3968),
        ("fp8mx", "b200", f"{SP} comm_overlap.tp_comm_overlap=true", 3968, 3584),
        ("nvfp4", "b200", "", 4080, 4064),
        ("nvfp4", "b200", SP, 4064, 4032),
    ],
)
def test_each_precision_aligns_each_ranks_tokens(precision, gpu, words, refused, taken):
    layout = {CP: 1} | parse_overrides(words.split())
    for length, expected in ((refused, ["quantized-tokens"]), (taken, [])):
        changes = {"mixed_precision": precision, "cluster.gpu": gpu, "model.seq_length": length}
        assert [problem.code for problem in check(edited(LLAMA_8B, layout | changes))] == expected
    assert check(edited(LLAMA_8B, layout | {"model.seq_length": refused})) == []


@pytest.mark.parametrize(
    ("recipe", "words", "refusing"),
    [
        (LLAMA_8B, "model.ffn_hidden_size=14344", "fp8cs fp8mx nvfp4"),
        (LLAMA_8B, "model.ffn_hidden_size=14352", "fp8mx nvfp4"),
        (LLAMA_8B, f"model.ffn_hidden_size=14368 {SP}", "fp8cs fp8mx nvfp4"),
        (LLAMA_8B, "model.ffn_hidden_size=14368", ""),
        (QWEN_30B, f"{ETP}=16 model.expert_model_parallel_size=1", "fp8mx nvfp4"),
        (NANO, f"{TP}=8 model.sequence_parallel=true", "fp8cs fp8mx nvfp4"),
        (QWEN_30B, "model.hidden_size=2064", "fp8mx nvfp4"),
    ],
)
def test_each_precision_aligns_each_ranks_weights(recipe, words, refusing):
    precisions = ("bf16", "fp8cs", "fp8mx", "nvfp4")
    found = [
        p for p in precisions if "fp8-alignment" in codes(recipe, f"{words} mixed_precision={p}")
    ]
    assert found == refusing.split()


def test_a_module_that_stays_in_bf16_needs_no_alignment():
    odd = "model.moe_latent_size=1024 model.kv_channels=8 model.num_attention_heads=2"
    assert "fp8-alignment" in codes(SUPER_B300, odd)
    assert "fp8-alignment" not in codes(SUPER_B300.replace("fp8mx", "nvfp4"), odd)


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (f"model.kv_channels=100 {CP}=1", {"unfused-attention"}),
        (f"model.kv_channels=512 {CP}=1", {"unfused-attention"}),
        (f"model.kv_channels=512 {CP}=1 model.attention_backend=flash", {"attention-kernel"}),
        (f"model.kv_channels=65 {CP}=1", {"attention-kernel", "unfused-attention"}),
        (f"model.attention_backend=unfused {CP}=2", {"attention-kernel", "unfused-attention"}),
        ("model.kv_channels=256", set()),
    ],
)
def test_attention_kernels(words, expected):
    assert codes(LLAMA_8B, words) == expected


def test_the_fix_for_a_whole_step_graph_keeps_the_allocators_other_options():
    config = edited(SUPER_B300, {"env_vars.PYTORCH_CUDA_ALLOC_CONF": "max_split_size_mb:512"})
    config.update(check(config)[0].remedies[0])
    assert config.env_vars["PYTORCH_CUDA_ALLOC_CONF"] == (
        "max_split_size_mb:512,graph_capture_record_stream_reuse:True"
    )


def test_one_expert_is_too_few_for_the_default_top_two():
    assert codes(LLAMA_8B, "model.num_moe_experts=1") == {"router-top-k"}


def test_the_op_fuser_needs_the_fused_form_of_squared_relu():
    assert codes(SUPER_B300, "model.use_fused_weighted_squared_relu=false") == {"fused-experts"}
