"""The hook through which plugins give the planner the cost of their kinds of layer."""

from collections.abc import Iterable

from perf_recipes import hookspec
from perf_recipes_planner.cost.blocks import LayerCost


@hookspec
def perf_recipes_layer_costs() -> Iterable[LayerCost] | None:
    """Return the costs of your kinds of layer. Fires when a config is first estimated."""
