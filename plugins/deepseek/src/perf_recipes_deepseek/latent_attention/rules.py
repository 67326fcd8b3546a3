"""Latent attention's weights, and what the engine refuses in it."""

from perf_recipes import ConfigContainer, Model
from perf_recipes_deepseek.latent_attention import NAME, settings_of
from perf_recipes_preflight import (
    TRAINED,
    Finding,
    Harm,
    LayerRules,
    Layout,
    Matmul,
    Switch,
    architecture_of,
    error,
    kernel_rules,
)

_FUSED_ROPE_MULTIPLE = 4


def matmuls(model: Model) -> list[Matmul]:
    """Each TP rank has the whole of a down projection, and its heads' share of an up projection."""
    latent, hidden, heads = settings_of(model), model.hidden_size, model.num_attention_heads
    query = heads * (latent.qk_head_dim + latent.qk_pos_emb_head_dim)
    rank = latent.kv_lora_rank or 0
    found = [Matmul("linear_q_proj", hidden, query, "outputs", recomputed_by="mla_up_proj")]
    if latent.q_lora_rank:
        found = [
            Matmul("linear_q_down_proj", hidden, latent.q_lora_rank, "tokens"),
            found[0]._replace(name="linear_q_up_proj", inputs=latent.q_lora_rank),
        ]
    keys_and_values = heads * (latent.qk_head_dim + latent.v_head_dim)
    return [
        *found,
        Matmul("linear_kv_down_proj", hidden, rank + latent.qk_pos_emb_head_dim, "tokens"),
        Matmul("linear_kv_up_proj", rank, keys_and_values, "outputs", recomputed_by="mla_up_proj"),
        Matmul("linear_proj", heads * latent.v_head_dim, hidden, "inputs"),
    ]


@error
def latent_settings(cfg: ConfigContainer, layout: Layout) -> Finding | None:
    """Latent attention needs its switch, its rank, and an architecture that is built with it."""
    latent = settings_of(cfg.model)
    # A model in the engine's own settings trains in Megatron-LM, and only `launch` refuses it.
    is_plain = cfg.model.hf_config.get("model_type") == "megatron"
    if architecture_of(cfg) and not is_plain and "kv_lora_rank" not in cfg.model.hf_config:
        return Finding(
            "the engine builds this architecture with ordinary attention.",
            advice="start from a model that has latent attention",
        )
    if latent.multi_latent_attention and latent.kv_lora_rank:
        return None
    return Finding(
        "latent attention needs both model.multi_latent_attention and model.kv_lora_rank.",
        {"model.multi_latent_attention": True, "model.kv_lora_rank": latent.kv_lora_rank or 512},
    )


@error
def latent_rope(cfg: ConfigContainer, layout: Layout) -> Finding | None:
    """RoPE turns the positional part of a head in pairs, and its fused kernel in fours."""
    width = settings_of(cfg.model).qk_pos_emb_head_dim
    multiple = _FUSED_ROPE_MULTIPLE if cfg.model.apply_rope_fusion else 2
    if not width % multiple:
        return None
    return Finding(
        f"the positional part of a head is {width} wide, and RoPE needs a multiple of {multiple}.",
        {"model.qk_pos_emb_head_dim": width + -width % _FUSED_ROPE_MULTIPLE},
    )


@error
def latent_lora(cfg: ConfigContainer, layout: Layout) -> Finding | None:
    """LoRA cannot adapt the down projections while they are fused into one."""
    if not (cfg.peft and settings_of(cfg.model).mla_down_proj_fusion):
        return None
    if not any(name.endswith("_down_proj") for name in cfg.peft.target_modules):
        return None
    message = "LoRA names the down projections, which are fused into a module of another name."
    return Finding(message, {"model.mla_down_proj_fusion": False})


@error
def latent_fusion_release(cfg: ConfigContainer, layout: Layout) -> Finding | None:
    """Megatron Bridge 0.6 lacks the kernel that fuses RoPE with the quantization of keys."""
    name = "model.use_fused_mla_kv_rope_quant"
    if cfg.cluster.engine != "0.6" or cfg.passthrough.get(name) is None:
        return None
    return Finding(f"Megatron Bridge 0.6 lacks +{name}.", {f"+{name}": None})


def _head_widths(model: Model) -> dict[str, int]:
    latent = settings_of(model)
    return {
        "qk_head_dim": latent.qk_head_dim + latent.qk_pos_emb_head_dim,
        "v_head_dim": latent.v_head_dim,
    }


def _refused_recompute(model: Model) -> dict[str, str]:
    is_latent = settings_of(model).multi_latent_attention or NAME in model.kinds
    return {} if is_latent else {"mla_up_proj": "without latent attention"}


RULES = LayerRules(
    NAME,
    matmuls,
    [latent_settings, latent_rope, latent_lora, latent_fusion_release, *kernel_rules(_head_widths)],
    refused_recompute=_refused_recompute,
)
SWITCHES = [
    Switch.of_settings(
        "fused RoPE and quantization of keys",
        {"+model.use_fused_mla_kv_rope_quant": None},
        right_with=(),
        evidence="core/transformer/multi_latent_attention.py: use_fused_mla_kv_rope_quant",
        does="Rotates and quantizes latent attention's keys and values in one kernel.",
    ),
    Switch(
        name="fused down projections",
        is_on=lambda cfg: settings_of(cfg.model).mla_down_proj_fusion,
        off=lambda cfg: {"model.mla_down_proj_fusion": False},
        right_with=("data", "packs"),
        harms=(Harm(("weights", "export"), "Hugging Face's models have no such weight"),),
        evidence=TRAINED,
        keys=("model.mla_down_proj_fusion",),
        does="Runs the query's and the key-value's down projections as one matmul.",
    ),
]
