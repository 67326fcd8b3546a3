"""Hand a config to Megatron Bridge, launch it, and report on the run."""

from perf_recipes_megatron.bridge import to_bridge

__all__ = ["to_bridge"]
