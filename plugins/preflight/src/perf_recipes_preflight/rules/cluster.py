"""Rules on the cluster's nodes and links."""

from perf_recipes import ConfigContainer
from perf_recipes_preflight.layout import Layout
from perf_recipes_preflight.rulebook import Finding, error, warning
from perf_recipes_preflight.segments import nvlink_gpus

_LARGEST_NODE = 16


@error
def node_size(cfg: ConfigContainer, layout: Layout) -> Finding | None:
    """`cluster.gpus_per_node` cannot be above 16."""
    size, usual = cfg.cluster.gpus_per_node, cfg.cluster.hardware.gpus_per_node
    if size <= max(_LARGEST_NODE, usual):
        return None
    message = f"{size} GPUs a node: {cfg.cluster.gpu} nodes have {usual}. The total is num_gpus."
    return Finding(message, {"cluster.gpus_per_node": usual})


@error
def whole_nodes(cfg: ConfigContainer, layout: Layout) -> Finding | None:
    """A job on several nodes must use every GPU of each node."""
    count, size = layout.num_gpus, cfg.cluster.gpus_per_node
    if count <= size or not count % size:
        return None
    below = count // size * size
    return Finding(
        f"{count} GPUs are {count / size:g} nodes of {size}.",
        {"cluster.num_gpus": below},
        {"cluster.num_gpus": below + size},
    )


@warning
def tp_across_nodes(cfg: ConfigContainer, layout: Layout) -> Finding | None:
    """TP or ETP beyond the NVLink domain sends every layer's activations over the network."""
    if layout.tp == 1 and layout.etp in (None, 1):
        return None
    domain = nvlink_gpus(cfg.cluster, layout)
    sizes = {"model.tensor_model_parallel_size": layout.tp}
    if cfg.model.has_experts and layout.etp:
        sizes["model.expert_tensor_parallel_size"] = layout.etp
    if not (too_wide := [key for key, size in sizes.items() if size > domain]):
        return None
    return Finding(
        f"TP={max(sizes.values())} spans nodes: NVLink joins only {domain} GPUs.",
        dict.fromkeys(too_wide, domain),
    )
