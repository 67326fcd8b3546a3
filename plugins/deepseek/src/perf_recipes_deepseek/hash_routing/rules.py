"""What the engine refuses beside hash routing. Its table is no trained weight."""

from perf_recipes import ConfigContainer, Model
from perf_recipes_deepseek.hash_routing import NAME, settings_of
from perf_recipes_preflight import Finding, LayerRules, Layout, chunk_sizes, error, layout_error


@layout_error
def hash_stage(model: Model, layout: Layout) -> Finding | None:
    """Hash-routed layers need the token ids, so they must be in the chunk with the embedding."""
    if layout.pp == 1 or chunk_sizes(model, layout)[0]:
        return None
    return Finding("the first chunk has the token ids, and no hash-routed layer.", vary=["split"])


@error
def hash_layers(cfg: ConfigContainer, layout: Layout) -> Finding | None:
    """A model cannot have more hash-routed layers than layers."""
    count, layers = settings_of(cfg.model).moe_num_hash_layers, cfg.model.num_layers
    if count <= layers:
        return None
    message = f"{count} layers are to be routed by hash, and the model has {layers}."
    return Finding(message, {"model.moe_num_hash_layers": layers})


@error
def hash_table(cfg: ConfigContainer, layout: Layout) -> Finding | None:
    """The table of experts has a row for each token of the Hugging Face vocabulary, and no more."""
    rows = cfg.passthrough.get("model.hash_moe_vocab_size") or cfg.model.hf_config.get("vocab_size")
    if not isinstance(rows, int) or cfg.vocab_size <= rows:
        return None
    return Finding(
        f"the hash table has {rows:,} rows, and the vocabulary {cfg.vocab_size:,} tokens.",
        {"model.hf_config.vocab_size": cfg.vocab_size},
    )


@error
def hash_overlap(cfg: ConfigContainer, layout: Layout) -> Finding | None:
    """The schedule that overlaps the experts' exchange does not pass token ids to the router."""
    if not cfg.comm_overlap.overlap_moe_expert_parallel_comm:
        return None
    return Finding(
        "the experts' exchange cannot be overlapped in a model with hash routing.",
        {
            "comm_overlap.overlap_moe_expert_parallel_comm": False,
            "comm_overlap.delay_wgrad_compute": False,
        },
    )


RULES = LayerRules(
    NAME,
    lambda model: [],
    [hash_stage, hash_layers, hash_table, hash_overlap],
    module="mlp",
    with_few_layers=lambda model: {"model.moe_num_hash_layers": 1},
)
