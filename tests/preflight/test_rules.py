import random
from collections import Counter

import pytest

from engine_errors import codes_for
from perf_recipes import parse_overrides, registry
from perf_recipes_preflight import CONFIG_RULES, LAYOUT_RULES, check
from random_edits import random_edit
from reference import (
    CHUNKS,
    CP,
    DEEPSEEK,
    EP,
    ETP,
    GBS,
    GPUS,
    LLAMA_8B,
    LLAMA_70B,
    LORA,
    MBS,
    NANO,
    PP,
    QWEN35,
    QWEN_30B,
    QWEN_235B,
    SFT,
    SUPER_B300,
    TP,
    VERDICTS,
    VP,
    edited,
)

NEXT = "qwen3_next_80b_a3b_pretrain_64gpu_b300_bf16"
LIGHTNING = "nemotron_3_5_lightning_pretrain_16gpu_h100_bf16"
VL = "qwen3_vl_30b_a3b_pretrain_16gpu_h100_bf16"
FSDP = "llama31_405b_pretrain_128gpu_b300_bf16"
LONG_V4 = "deepseek_v4_pro_pretrain_256gpu_gb300_fp8mx"
PADDING = "+model.moe_hybridep_pad_uneven_dispatch_inputs"
FIRST, LAST = (f"model.num_layers_in_{end}_pipeline_stage" for end in ("first", "last"))
FULL = "model.recompute_granularity=full model.recompute_method=uniform model.recompute_num_layers"

REAL = "dataset.data_path=/corpus checkpoint.save=/run"
EXAMPLES = {
    "hybridep-with-scheduled-packs": (LONG_V4, "model.moe_megakernel_backend=null"),
    "megakernel-untried": (LONG_V4, "cluster.gpu=b300"),
    "hybridep-padding-in-graph": ("gpt_oss_20b_pretrain_8gpu_gb200_fp8mx", f"{PADDING}=true"),
    "slow-packed-cp": (SFT, f"{CP}=2 model.cp_comm_type=a2a model.cuda_graph_impl=none"),
    "slow-deterministic": (NEXT, "+model.deterministic_mode=true"),
    "slow-tp": (QWEN_30B, f"{TP}=4 model.seq_length=2048"),
    "odd-width": (LLAMA_8B, "model.ffn_hidden_size=14337"),
    "odd-vocabulary": (LLAMA_8B, "model.vocab_size=128257"),
    "evaluation-batch": (LLAMA_8B, "+validation.eval_global_batch_size=7"),
    "chunk-start": ("glm52_sft_192gpu_gb200_bf16", f"{CHUNKS}=null"),
    "experts-unbalanced": (QWEN_30B, f"{REAL} +model.moe_aux_loss_coeff=0"),
    "harmful-switch": (QWEN_30B, REAL),
    "unproven-switch": (LLAMA_8B, REAL),
    "setting-ignored": (LLAMA_8B, "+train.rampup_batch_size=[8,8,1000]"),
    "weight-decay-ignored": (
        LLAMA_8B,
        "optimizer.weight_decay=0.01 scheduler.start_weight_decay=0.033 scheduler.end_weight_decay=0.033",
    ),
    "fsdp-with-fp4": ("llama3_70b_pretrain_64gpu_gb200_nvfp4", "ddp.use_megatron_fsdp=true"),
    "weights-unconvertible": (
        LLAMA_8B,
        "model.hf_config.attention_bias=true checkpoint.pretrained_checkpoint=/w",
    ),
    "lora-split-experts": (
        QWEN_30B,
        f"peft=lora {TP}=2 {ETP}=2 {EP}=8 model.sequence_parallel=true",
    ),
    "empty-chunk": (
        "qwen3_next_80b_a3b_pretrain_128gpu_h100_bf16",
        f"cluster.engine=0.6 {PP}=2 {EP}=64 {CHUNKS}=Et*48|mL",
    ),
    "not-imported": (LLAMA_8B, "model.not_imported=[--sparse]"),
    "vocabulary-unknown": (
        NANO,
        "model.vocab_size=null tokenizer.vocab_size=null model.hf_config.vocab_size=null",
    ),
    "optimizer-offload": (LLAMA_8B, "optimizer.optimizer_cpu_offload=true"),
    "bucket-count": (LLAMA_8B, "+ddp.num_buckets=8"),
    "task-mixture": (LLAMA_8B, "dataset.data_path=/data/chat.jsonl"),
    "run-length": (SFT, "train.num_epochs=2"),
    "warm-up": (SFT, "scheduler.lr_warmup_fraction=0.1"),
    "lora-target-unused": (LORA, "peft.target_modules=linear_qkv,in_proj"),
    "nothing-trained": (SFT, "model.freeze_language_model=true"),
    "wandb-project": (SFT, "logger.wandb_entity=team"),
    "expert-megakernel": (QWEN_30B, "model.moe_megakernel_backend=mok"),
    "architecture-key": (LLAMA_8B, "model.hf_config.final_logit_softcapping=30.0"),
    "architecture-unchecked": (LLAMA_8B, "model.hf_config.architectures=[Gemma2ForCausalLM]"),
    "attention-kernel": (LLAMA_8B, "model.kv_channels=100"),
    "beyond-positions": (LLAMA_8B, "model.seq_length=131072"),
    "expert-width": (LLAMA_8B, "model.moe_ffn_hidden_size=1024"),
    "cp-exchange": (QWEN_30B, f"model.cp_comm_type=a2a {CP}=8"),
    "expert-bias": (QWEN_30B, f"model.add_bias_linear=true {ETP}=2 {EP}=8"),
    "expert-layers": (QWEN_30B, "model.moe_layer_freq=[0,1,1]"),
    "layer-unjudged": (LLAMA_8B, "model.layer_kinds=[convolution]"),
    "layer-wise-optimizer": (QWEN_30B, "optimizer.optimizer=dist_muon"),
    "router-groups": (QWEN_30B, "model.moe_router_num_groups=3 model.moe_router_group_topk=2"),
    "weight-shards": (LLAMA_8B, "model.tensor_parallel_num_weight_shards=4"),
    "expert-fusion-skipped": (SUPER_B300, "model.moe_ffn_hidden_size=2720"),
    "fp8-attention": (LLAMA_70B, "model.fp8_dot_product_attention=true model.kv_channels=72"),
    "graph-allocator": (SUPER_B300, "env_vars.PYTORCH_CUDA_ALLOC_CONF=null"),
    "graph-registration": (QWEN_30B, "env_vars.NCCL_GRAPH_REGISTER=null"),
    "hf-config": (LLAMA_8B, "model.hf_config.hidden_act=swish"),
    "hf-value-ignored": (QWEN_30B, "model.hf_config.mlp_only_layers=[0]"),
    "passed-through": (LLAMA_8B, "+model.moe_z_loss_coeff=0.1"),
    "quantized-tokens": (LLAMA_70B, "model.seq_length=8184"),
    "unfused-attention": (QWEN_30B, "model.kv_channels=100"),
    "engine-lacks": (QWEN35, "cluster.engine=0.6"),
    "engine-unknown": (LLAMA_8B, "cluster.engine=0.7"),
    "frozen-without-weights": (VL, "dataset.data_path=/data/images.jsonl"),
    "attention-environment": (NANO, "env_vars.NVTE_FLASH_ATTN=1"),
    "attention-heads": (LLAMA_8B, f"{TP}=3 {GPUS}=24"),
    "benchmark-settings": (QWEN_30B, "dataset.data_path=/data/text"),
    "bf16-end-layers": (
        LLAMA_70B,
        "model.first_last_layers_bf16=true model.num_layers_at_end_in_bf16=11",
    ),
    "checkpoint-format": (FSDP, "checkpoint.save=/out"),
    "checkpoint-retention": (LLAMA_8B, "checkpoint.save=/out checkpoint.most_recent_k=0"),
    "unloadable-checkpoints": (
        DEEPSEEK,
        "checkpoint.dist_ckpt_optim_fully_reshardable=true optimizer.main_params_dtype=float16 "
        "optimizer.use_precision_aware_optimizer=true",
    ),
    "retained-step-unsaved": (QWEN_30B, "+checkpoint.save_retain_interval=333"),
    "one-checkpoint": (LLAMA_8B, "checkpoint.save=/out checkpoint.most_recent_k=1"),
    "connections-defeat-overlap": (LLAMA_70B, "env_vars.CUDA_DEVICE_MAX_CONNECTIONS=32"),
    "dataset-kind": (SFT, "dataset.split=1,0,0"),
    "dataset-source": (SFT, "dataset.dataset_root=/data"),
    "deferred-embedding-wgrad": (SFT, f"{PP}=1 {VP}=null"),
    "delayed-wgrad": (QWEN_235B, "comm_overlap.overlap_moe_expert_parallel_comm=false"),
    "delta-net-heads": (NEXT, f"{CP}=32"),
    "dense-grid": (LLAMA_70B, f"{GPUS}=48"),
    "dispatcher": (NEXT, f"{EP}=1"),
    "dispatcher-gpu": (NEXT, "cluster.gpu=gb200"),
    "end-stages": (VL, f"{FIRST}=10 {LAST}=10"),
    "expert-capacity": (SUPER_B300, "model.moe_expert_capacity_factor=1.0"),
    "expert-grid": (QWEN_30B, f"{EP}=32"),
    "expert-overlap": (QWEN_235B, f"{VP}=null"),
    "experts-need-sequence-parallel": (QWEN_30B, f"{TP}=2"),
    "experts-per-rank": (LLAMA_8B, f"{EP}=2"),
    "fp8-alignment": (NANO, "mixed_precision=fp8cs model.mamba_num_heads=72"),
    "fsdp-connections": (FSDP, "env_vars.CUDA_DEVICE_MAX_CONNECTIONS=1"),
    "fsdp-sharding": (FSDP, "ddp.data_parallel_sharding_strategy=no_shard"),
    "fused-experts": (SUPER_B300, f"{ETP}=2"),
    "global-batch": (LLAMA_8B, f"{MBS}=3"),
    "graph-modules": (QWEN_30B, "model.cuda_graph_modules=[mlp,moe_preprocess]"),
    "graph-scope": (SUPER_B300, "model.cuda_graph_modules=[attn]"),
    "graph-with-dynamic-experts": (NEXT, "model.cuda_graph_impl=full_iteration"),
    "graph-with-nan-check": (SUPER_B300, "rerun_state_machine.check_for_nan_in_loss=true"),
    "graphs-with-offload": (LIGHTNING, "model.cuda_graph_impl=full_iteration"),
    "graphs-with-recompute": (NANO, f"{FULL}=1"),
    "head-groups": (LLAMA_8B, "model.num_query_groups=5"),
    "hybrid-pattern": (NANO, "model.num_layers=26"),
    "hybridep-domain": (QWEN_30B, f"cluster.gpu=gb200 {GPUS}=128 {EP}=128"),
    "hybridep-environment": (QWEN_30B, "env_vars.USE_MNNVL=1"),
    "hybridep-on-efa": (QWEN_30B, "cluster.fabric=efa"),
    "interleaved-micro-batches": (LLAMA_70B, f"{GBS}=20"),
    "layer-offload": (FSDP, f"{PP}=2"),
    "layers-per-chunk": (QWEN_235B, f"{VP}=5"),
    "layers-per-stage": (LLAMA_8B, f"{PP}=3 {GPUS}=24"),
    "layout-string": (LLAMA_70B, "model.num_layers=120"),
    "lora-targets": (LORA, "peft.target_modules=[]"),
    "mamba-heads": (NANO, f"{TP}=16"),
    "mlp-width": (LLAMA_70B, "model.ffn_hidden_size=28670"),
    "model-missing": (LLAMA_8B, "model.hf_config={}"),
    "module-offload": (LIGHTNING, "model.recompute_modules=[moe]"),
    "mtp-pattern": (NANO, "model.mtp_num_layers=1"),
    "node-size": (LLAMA_8B, "cluster.gpus_per_node=128"),
    "offload-environment": (LIGHTNING, "env_vars.NVTE_CPU_OFFLOAD_V1=0"),
    "optimizer-dtypes": (LLAMA_8B, "optimizer.exp_avg_dtype=bfloat16"),
    "optimizer-step-overlap": (
        SUPER_B300,
        "comm_overlap.overlap_param_gather_with_optimizer_step=true",
    ),
    "packed-micro-batch": (LORA, f"{MBS}=2"),
    "packed-padding": (SFT, "model.cuda_graph_modules=[attn]"),
    "paged-stash": (SUPER_B300, "model.moe_expert_rank_capacity_factor=null"),
    "per-token-loss": (SFT, f"{CP}=2"),
    "pipeline-bubble": (LLAMA_70B, f"{GBS}=8 {VP}=null {CHUNKS}=null"),
    "pipeline-overlap": (VL, "comm_overlap.overlap_p2p_comm=true"),
    "precision-gpu": (QWEN_30B, "mixed_precision=nvfp4"),
    "precision-settings": (LLAMA_70B, "mixed_precision.fp8=null"),
    "rank-capacity": (SUPER_B300, "model.use_transformer_engine_op_fuser=false"),
    "recompute-depth": (NEXT, f"{FULL}=2"),
    "recompute-modules": (NANO, "mixed_precision=fp8ds"),
    "recompute-settings": (LLAMA_8B, "model.recompute_granularity=full"),
    "router-top-k": (QWEN_30B, "model.num_moe_experts=4"),
    "schedule-range": (LLAMA_8B, "optimizer.lr=1e-5"),
    "sequence-shards": (LLAMA_8B, "model.seq_length=8190"),
    "shared-expert-overlap": (SUPER_B300, "model.moe_shared_expert_overlap=true"),
    "split-chunks": (QWEN35, f"{VP}=4"),
    "split-conflict": (QWEN_235B, f"{FIRST}=8"),
    "split-ignored": (NANO, f"{PP}=2 {CHUNKS}=Et*20|t*32L"),
    "split-loses-layers": (VL, f"{PP}=1 {FIRST}=10 {LAST}=10"),
    "tokenizer": (QWEN_30B, "tokenizer.tokenizer_type=NullTokenizer"),
    "tp-across-nodes": (LLAMA_8B, f"{TP}=16 {GPUS}=32"),
    "tp-overlap-dropped": (LIGHTNING, f"{TP}=2 model.sequence_parallel=true"),
    "tp-overlap-preset": (LLAMA_70B, "comm_overlap.tp_comm_overlap_cfg=userbuffers_fp8_h100"),
    "virtual-stages": (VL, f"{VP}=2"),
    "vision-heads": (VL, f"{TP}=32 {GPUS}=64"),
    "vision-stage": (VL, f"{FIRST}=2"),
    "vocabulary": (LLAMA_8B, "model.vocab_size=50000"),
    "whole-nodes": (LLAMA_8B, f"{GPUS}=12"),
    "layer-unplaced": (DEEPSEEK, "model.window_size=[127,0]"),
    "hf-value-overruled": (LLAMA_8B, "model.hf_config.num_hidden_layers=4"),
    "window-layers": (LLAMA_8B, "model.window_size=[127,0] model.window_attn_skip_freq=[1,0]"),
    "window-with-cp": (LLAMA_8B, f"model.window_size=[127,0] {CP}=2"),
}
ONLY_ADVICE = {
    "slow-tp",
    "odd-width",
    "odd-vocabulary",
    "weights-unconvertible",
    "task-mixture",
    "layer-unjudged",
    "layer-unplaced",
    "hf-value-overruled",
    "architecture-key",
    "architecture-unchecked",
    "hf-config",
    "hf-value-ignored",
    "passed-through",
    "benchmark-settings",
    "engine-unknown",
    "hybrid-pattern",
    "model-missing",
    "vocabulary-unknown",
}
# These verdicts start on a CPU, and the source shows that a GPU refuses them: in the op fuser's
# `_is_fused_impl_supported`, prediction's `_checkpointed_forward`, and the quantized matmuls.
REFUSED_ONLY_ON_A_GPU = {"fused-experts": 3, "recompute-depth": 2, "fp8-alignment": 3}


def assert_each_remedy_removes_its_problem(config):
    for problem in check(config):
        assert problem.fix
        assert problem.remedies or problem.code in ONLY_ADVICE, problem
        for remedy in problem.remedies:
            fixed = config.copy()
            fixed.update(remedy)
            assert problem.code not in [other.code for other in check(fixed)], (problem, remedy)


@pytest.mark.parametrize("rule", [*LAYOUT_RULES, *CONFIG_RULES], ids=lambda rule: rule.code)
def test_every_rule_fires_and_its_fixes_work(rule):
    recipe, words = EXAMPLES[rule.code]
    config = edited(recipe, parse_overrides(words.split()))
    assert (rule.severity, rule.code) in [
        (problem.severity, problem.code) for problem in check(config)
    ]
    assert_each_remedy_removes_its_problem(config)


def test_codes_are_stable():
    assert {rule.code for rule in (*LAYOUT_RULES, *CONFIG_RULES)} == EXAMPLES.keys()


def test_shipped_recipes_have_only_the_warnings_that_nvidias_choices_deserve():
    found = {(name, p.code) for name in registry.names() for p in check(registry.get(name))}
    for name, code in found:
        assert (
            (code == "passed-through" and registry.get(name).passthrough)
            or (code == "pipeline-bubble" and name.endswith("large_scale"))
            or (
                code == "beyond-positions"
                and name.startswith(("llama3_8b_sft_8gpu_gb200", "llama2"))
            )
            or (
                code == "graph-allocator"
                and name.startswith(("gpt_oss_20b", "llama2", "llama31_8b"))
            )
            or (code == "connections-defeat-overlap" and name.startswith(("llama2", "llama31_8b")))
        ), (name, code)


@pytest.mark.slow
def test_check_agrees_with_every_recorded_verdict_of_the_engine():
    despite_starting = Counter()
    for row in VERDICTS:
        config = edited(row["recipe"], row["overrides"])
        errors = {problem.code for problem in check(config) if problem.is_error}
        if row["starts"]:
            despite_starting.update(errors)
        else:
            assert errors & codes_for(row["engine_error"]), (row, errors)
        assert_each_remedy_removes_its_problem(config)
    assert despite_starting == REFUSED_ONLY_ON_A_GPU


@pytest.mark.parametrize("seed", range(10))
def test_fixes_work_on_configs_with_many_faults(seed):
    rng = random.Random(seed)
    for _ in range(40):
        config = registry.get(rng.choice(registry.names()))
        for _ in range(3):
            config.update(random_edit(config, rng))
        assert_each_remedy_removes_its_problem(config)


def test_all_problems_come_together_errors_first():
    config = edited(QWEN_30B, {"cluster.fabric": "efa", GBS: 1000, "mixed_precision": "fp8mx"})
    assert [problem.code for problem in check(config)] == [
        "global-batch",
        "precision-gpu",
        "hybridep-on-efa",
    ]


@pytest.mark.parametrize(
    ("impl", "modules", "is_padded", "code"),
    [
        ("none", [], False, None),
        ("none", [], True, None),
        ("transformer_engine", ["attn"], False, "hybridep-with-scheduled-packs"),
        ("transformer_engine", ["attn"], True, None),
        ("transformer_engine", ["attn", "moe_router"], True, None),
        ("transformer_engine", ["moe_router", "moe_preprocess"], True, "hybridep-padding-in-graph"),
        ("transformer_engine", [], True, "hybridep-padding-in-graph"),
        ("full_iteration", [], True, "hybridep-padding-in-graph"),
    ],
)
def test_hybrideps_padding_must_be_asked_for_with_graphs_and_stay_outside_them(
    impl, modules, is_padded, code
):
    graphs = {"model.cuda_graph_impl": impl, "model.cuda_graph_modules": modules}
    config = edited(LONG_V4, {"model.moe_megakernel_backend": None, PADDING: is_padded} | graphs)
    found = [problem.code for problem in check(config) if problem.code.startswith("hybridep-")]
    assert found == ([code] if code else [])
