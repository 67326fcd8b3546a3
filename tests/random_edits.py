"""Edits of the kinds that people make, about half of which the engine refuses."""

import random

from perf_recipes_preflight import as_settings, balanced_split
from reference import CHUNKS, CP, EP, ETP, GBS, GPUS, MBS, PP, TP, VP

MODULES = [
    "core_attn",
    "layernorm",
    "mlp",
    "moe",
    "moe_act",
    "shared_experts",
    "gdn_norm_out",
    "mla_up_proj",
]
GRAPHED = ["attn", "mlp", "moe", "moe_router", "moe_preprocess", "mamba"]
OFFLOADED = ["attn_norm", "core_attn", "attn_proj", "expert_fc1", "moe_act"]
WIDTHS = ["model.ffn_hidden_size", "model.moe_ffn_hidden_size"]
SWITCHES = [
    "comm_overlap.overlap_moe_expert_parallel_comm",
    "comm_overlap.delay_wgrad_compute",
    "comm_overlap.tp_comm_overlap",
    "comm_overlap.overlap_param_gather_with_optimizer_step",
    "ddp.use_megatron_fsdp",
    "model.account_for_embedding_in_pipeline_split",
    "model.account_for_loss_in_pipeline_split",
    "model.cpu_offloading",
    "model.moe_paged_stash",
    "model.moe_shared_expert_overlap",
    "model.sequence_parallel",
    "model.use_transformer_engine_op_fuser",
    "optimizer.use_precision_aware_optimizer",
    "rerun_state_machine.check_for_nan_in_loss",
]


def seeded_edit(config, number):
    """The same edit for a recipe whatever other recipes there are."""
    return random_edit(config, random.Random(f"{config.origin} {number}"))


def random_edit(config, rng):
    def pipeline():
        pp, vp = rng.choice([1, 2, 3, 4, 8]), rng.choice([None, None, 1, 2, 3, 4, 5])
        split = balanced_split(config.model, pp, vp, spare_last=rng.randint(0, 2))
        return {PP: pp, VP: vp} | (as_settings(split) if split and rng.random() < 0.6 else {})

    def ends():
        return {
            f"model.num_layers_in_{end}_pipeline_stage": rng.choice([None, 2, 4, 6, 10, 12])
            for end in ("first", "last")
        } | {PP: rng.choice([2, 4])}

    def recompute():
        return {
            "model.recompute_granularity": (kind := rng.choice(["full", "selective", None])),
            "model.recompute_method": rng.choice(["uniform", "block"]) if kind == "full" else None,
            "model.recompute_num_layers": rng.choice([1, 2, None]) if kind == "full" else None,
            "model.recompute_modules": rng.sample(MODULES, 2),
        }

    def graphs():
        impl = rng.choice(
            ["none", "transformer_engine", "transformer_engine", "local", "full_iteration"]
        )
        return {
            "model.cuda_graph_impl": impl,
            "model.cuda_graph_modules": rng.sample(GRAPHED, rng.randint(0, 2)),
        }

    def offload():
        return {
            "model.fine_grained_activation_offloading": True,
            "model.offload_modules": rng.sample(OFFLOADED, rng.randint(0, 2)),
        }

    def dispatcher():
        return {
            "model.moe_token_dispatcher_type": rng.choice(["flex", "flex", "alltoall"]),
            "model.moe_flex_dispatcher_backend": rng.choice(["deepep", "hybridep", "ncclep", None]),
        }

    kinds = [
        pipeline, pipeline, ends, recompute, graphs, offload,
        lambda: {TP: rng.choice([1, 2, 4, 8, 16]), "model.sequence_parallel": True},
        lambda: {CP: rng.choice([2, 4]), "model.seq_length": rng.choice([4096, 4100, 16384])},
        lambda: {GPUS: (n := rng.choice([16, 48, 64, 256])), GBS: n * rng.choice([1, 6, 16])},
        lambda: {"model.mtp_num_layers": rng.choice([None, 0, 1, 2])},
        lambda: {"model.seq_length": rng.choice([4088, 4104, 4112, 4160])},
        lambda: {rng.choice(WIDTHS): rng.choice([1000, 1040, 1056, 1088, 2048])},
        lambda: {MBS: rng.choice([1, 2, 3])},
        lambda: {rng.choice(SWITCHES): rng.random() < 0.6},
        lambda: {rng.choice(SWITCHES): rng.random() < 0.6},
        lambda: {"mixed_precision": rng.choice(["bf16", "fp8cs", "fp8ds", "fp8mx", "nvfp4"])},
        lambda: {"cluster.gpu": rng.choice(["h200", "b200", "gb200"])},
        lambda: {"env_vars.CUDA_DEVICE_MAX_CONNECTIONS": 1},
    ]  # fmt: skip
    if config.model.has_experts:
        kinds += [
            dispatcher,
            lambda: {EP: rng.choice([1, 2, 8, 16, 24]), ETP: rng.choice([None, 1, 2])},
        ]
    if config.model.layer_kinds:
        kinds += [
            lambda: {"model.num_layers": rng.choice([2, 12, 16]), CHUNKS: None, PP: 2, VP: None},
            lambda: {
                "model.num_moe_experts": rng.choice([64, 192, 320]),
                "model.moe_router_num_groups": rng.choice([1, 3, 8]),
            },
            lambda: {CP: 2, "model.cp_comm_type": rng.choice(["p2p", "a2a"])},
            lambda: {
                "model.window_attn_skip_freq"
                if config.model.window_size
                else "model.moe_layer_freq": rng.choice([1, 2, [0, 1, 1]])
            },
        ]
    if config.model.dsa_indexer_topk:
        kinds += [
            lambda: {"model.apply_rope_fusion": rng.random() < 0.5},
            lambda: {"model.mla_down_proj_fusion": True},
            lambda: {"model.dsa_kernel_backend": rng.choice(["none", "tilelang"])},
            lambda: {
                "model.recompute_granularity": "selective",
                "model.recompute_method": None,
                "model.recompute_num_layers": None,
                "model.recompute_modules": rng.sample(
                    ["mhc", "mlp", "core_attn", "mla_up_proj"], 2
                ),
            },
        ]
    if config.model.csa_compress_ratios:
        kinds += [
            lambda: {"model.moe_num_hash_layers": rng.choice([0, 5, 12])},
            lambda: {"model.output_projection_groups": rng.choice([4, 7])},
            lambda: {"model.use_fused_mhc": rng.random() < 0.7},
        ]
    changes = {
        key: value for kind in rng.sample(kinds, rng.randint(1, 2)) for key, value in kind().items()
    }
    if config.model.dsa_indexer_topk:  # The engine overwrites it in silence, and `check` refuses.
        changes.pop("model.moe_layer_freq", None)
    return changes
