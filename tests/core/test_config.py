import copy
import pickle

import pytest

from perf_recipes import ConfigContainer, Model, RecipeError, parse_overrides, registry
from perf_recipes.config.spellings import OWNERS
from reference import CHUNKS, EP, GBS, LLAMA_8B, LORA, QWEN_30B, QWEN_235B, SUPER_B300, TP, edited


def typed(*words, recipe=QWEN_30B):
    return edited(recipe, parse_overrides(words))


def test_a_misspelt_attribute_names_the_nearest_on_the_line_that_sets_it():
    config = registry.get(QWEN_30B)
    with pytest.raises(AttributeError, match=f"did you mean {TP}") as caught:
        config.model.tensor_parallel_size = 2
    assert isinstance(caught.value, RecipeError)
    with pytest.raises(RecipeError, match="did you mean train"):
        config.trian  # noqa: B018


def test_a_key_in_the_wrong_section_names_the_right_one():
    with pytest.raises(RecipeError, match=f"did you mean {GBS}"):
        typed("model.global_batch_size=8")


@pytest.mark.parametrize(
    ("key", "value", "allowed"),
    [
        (TP, "2", "a whole number from 1"),
        (TP, True, "a whole number"),
        (TP, 0, "from 1 to"),
        (TP, None, "a whole number"),
        ("optimizer.lr", float("nan"), "a number"),
        ("model.sequence_parallel", 1, "true or false"),
        ("model.recompute_granularity", "some", "full or selective, or null"),
        ("model.recompute_modules", ["attention"], "a list of core_attn"),
        ("model.recompute_modules", "moe", "a list of"),
        ("cluster.gpu", "v100", "h100, h200, gh200"),
        ("mixed_precision", "fp6", "bf16, fp16, fp8cs, fp8ds, fp8sc, fp8mx or nvfp4"),
        ("model.hybrid_layer_pattern", "MXE", "a pattern has only M"),
        ("train", 3, "a Train"),
        ("env_vars.A B", 1, "no name for an environment variable"),
        ("env_vars.A", [1], "text or a number"),
        (CHUNKS, "Et*999999999L", "at most 10,000 characters"),
        (CHUNKS, "E(t*9999)*999L", "at most 10,000 characters"),
    ],
)
def test_a_wrong_value_names_what_is_allowed(key, value, allowed):
    with pytest.raises(RecipeError, match=allowed):
        edited(QWEN_30B, {key: value})


def test_a_failed_update_changes_nothing():
    config = registry.get(QWEN_30B)
    with pytest.raises(RecipeError):
        config.update({EP: 8, "mixed_precision": "fp8cs", "env_vars.A": 1, "+model.x": 1, TP: -1})
    assert config == registry.get(QWEN_30B)


def test_an_update_is_seen_through_a_section_that_was_held():
    config = registry.get(QWEN_30B)
    model = config.model
    config.update({"model": {"seq_length": 128}})
    assert model.seq_length == 128


@pytest.mark.parametrize(
    ("word", "key", "expected"),
    [
        ("optimizer.lr=3e-4", "optimizer.lr", 3e-4),
        ("optimizer.lr=1", "optimizer.lr", 1.0),
        (f"{GBS}=1_024", GBS, 1024),
        (f" {GBS} = 2e3 ", GBS, 2000),
        ("model.sequence_parallel=True", "model.sequence_parallel", True),
        ("model.moe_flex_dispatcher_backend=None", "model.moe_flex_dispatcher_backend", None),
        ("model.cuda_graph_impl=None", "model.cuda_graph_impl", "none"),
        ("cluster.gpu=H200", "cluster.gpu", "h200"),
        (
            "model.recompute_modules=[moe,layernorm]",
            "model.recompute_modules",
            ["moe", "layernorm"],
        ),
        ("model.recompute_modules=moe, mlp", "model.recompute_modules", ["moe", "mlp"]),
        ("model.cuda_graph_scope=[]", "model.cuda_graph_modules", []),
        ("dataset.split=98,1,1", "dataset.split", "98,1,1"),
        ("checkpoint.save=2026", "checkpoint.save", "2026"),
        ("checkpoint.save='null'", "checkpoint.save", "null"),
        ("model.mtp_hybrid_override_pattern=*E", "model.mtp_hybrid_override_pattern", "*E"),
        ("env_vars.A=010", "env_vars.A", "010"),
        ("env_vars.A=a=[b", "env_vars.A", "a=[b"),
        ("+model.x=3e-4", "+model.x", 3e-4),
        ("+model.x={a: [1, None]}", "+model.x", {"a": [1, None]}),
        ("+train.micro_batch_size=2", "train.micro_batch_size", 2),
        (
            "tokenizer.hf_tokenizer_kwargs.revision=main",
            "tokenizer.hf_tokenizer_kwargs",
            {"revision": "main"},
        ),
    ],
)
def test_typed_text_means_what_the_user_meant(word, key, expected):
    value = typed(word).settings()[key]
    assert (value, type(value)) == (expected, type(expected))


@pytest.mark.parametrize(
    "words",
    [
        [f"{GBS}=8", f"{GBS}=16"],
        ["model.seq_length=8", "dataset.seq_length=16"],
        ["no-equals-sign"],
        ["+top=1"],
        ["+cluster.racks=2"],
        ["peft.dim=8"],
        ["origin=x"],
    ],
)
def test_what_would_be_lost_in_silence_is_refused(words):
    with pytest.raises(RecipeError):
        typed(*words)


def test_every_second_spelling_has_an_owner_and_reads_the_same():
    config = registry.get(LORA)
    for spelling, owner in OWNERS.items():
        assert owner in config.settings()
        section, _, name = spelling.partition(".")
        if "." not in name:
            assert getattr(getattr(config, section), name) == config.settings()[owner]


@pytest.mark.parametrize(
    "duplicate",
    [ConfigContainer.copy, copy.copy, copy.deepcopy, lambda c: pickle.loads(pickle.dumps(c))],
)
def test_a_copy_is_separate_and_its_second_spellings_are_its_own(duplicate):
    original = registry.get(QWEN_30B)
    twin = duplicate(original)
    assert (twin, twin.origin) == (original, QWEN_30B)
    twin.dataset.seq_length = 64
    twin.ddp.grad_reduce_in_fp32 = True
    twin.model.cuda_graph_modules.append("attn")
    twin.env_vars["A"] = 1
    assert (twin.model.seq_length) == (64)
    assert (twin.mixed_precision.grad_reduce_in_fp32) is True
    assert original == registry.get(QWEN_30B)


def test_a_section_taken_from_another_config_is_not_shared():
    first, second = registry.get(QWEN_30B), registry.get(LLAMA_8B)
    second.model = first.model
    second.model.seq_length = 64
    assert first.model.seq_length == 4096


def test_a_precision_swaps_whole_and_never_undoes_a_field_beside_it():
    config = typed("ddp.grad_reduce_in_fp32=true", "mixed_precision=bf16", recipe=SUPER_B300)
    expected = registry.get(LLAMA_8B).mixed_precision
    expected.grad_reduce_in_fp32 = True
    assert config.mixed_precision == expected


def test_lora_is_switched_on_and_off_by_name():
    assert typed("peft.dim=8", "peft=lora").peft.dim == 8
    assert typed("peft=null", recipe=LORA).task == "sft"


def test_gpus_per_node_follows_the_gpu_until_it_is_set():
    config = typed("cluster.gpu=gb200")
    assert config.cluster.gpus_per_node == 4
    config.cluster.gpus_per_node = 2
    config.cluster.gpu = "h100"
    assert config.cluster.gpus_per_node == 2


@pytest.mark.parametrize(
    ("recipe", "words", "expected"),
    [
        (QWEN_30B, [f"{EP}=4"], {"NUM_OF_HYBRID_EP_RANKS_PER_NVLINK_DOMAIN": "4"}),
        (
            QWEN_30B,
            ["cluster.gpu=gb300"],
            {
                "NUM_OF_HYBRID_EP_RANKS_PER_NVLINK_DOMAIN": "16",
                "NVLINK_DOMAIN_SIZE": "72",
                "USE_MNNVL": "1",
            },
        ),
        (QWEN_30B, ["model.moe_token_dispatcher_type=alltoall"], {"NVLINK_DOMAIN_SIZE": None}),
        (QWEN_30B, [f"{TP}=2"], {"CUDA_DEVICE_MAX_CONNECTIONS": "8"}),
        (QWEN_235B, ["cluster.gpu=b200"], {"CUDA_DEVICE_MAX_CONNECTIONS": "32"}),
        (LLAMA_8B, ["ddp.use_megatron_fsdp=true"], {"CUDA_DEVICE_MAX_CONNECTIONS": "32"}),
        (
            LLAMA_8B,
            ["env_vars.CUDA_DEVICE_MAX_CONNECTIONS=4"],
            {"CUDA_DEVICE_MAX_CONNECTIONS": "4"},
        ),
        (LLAMA_8B, ["env_vars.NCCL_NVLS_ENABLE=null"], {"NCCL_NVLS_ENABLE": None}),
        (LLAMA_8B, ["cluster.fabric=efa"], {"FI_PROVIDER": "efa", "FI_EFA_USE_HUGE_PAGE": "0"}),
    ],
)
def test_the_environment_follows_the_final_layout(recipe, words, expected):
    environment = typed(*words, recipe=recipe).environment()
    assert {name: environment.get(name) for name in expected} == expected


def test_a_hugging_face_config_without_its_dimensions_is_refused():
    with pytest.raises(RecipeError, match="lacks hidden_size, num_attention_heads"):
        Model.from_hf({"model_type": "llama", "vocab_size": 8})
