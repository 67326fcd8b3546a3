"""Records of the settings that only GLM's recipes pass to the engine."""

from perf_recipes_preflight import EVERY_TRAIT, Harm, Switch

SWITCHES = [
    Switch.of_settings(
        "persistent norm kernels",
        {"+model.persist_layer_norm": None},
        does="Asks for Apex's persistent LayerNorm, which Transformer Engine's norms do not use.",
        right_with=EVERY_TRAIT,
        evidence="core/ops/norm/fused_layer_norm.py: persist_layer_norm",
    ),
    Switch.of_settings(
        "a shared name for packed data",
        {"+dataset.offline_packing_specs.tokenizer_model_name": None},
        does="Names the folder of the packed samples, so that benchmarks pack them only once.",
        right_with=(),
        harms=(Harm(("data",), "packs that another tokenizer made could be reused"),),
        evidence="bridge/data/packing/config.py: tokenizer_model_name",
    ),
]
