"""The built-in rules, one small function each. Importing a module declares its rules."""

from perf_recipes_preflight.rules import (
    cluster,
    data,
    environment,
    experts,
    graphs,
    grids,
    memory,
    optimizer,
    overlap,
    precision,
    shapes,
    splits,
)

__all__ = [
    "cluster",
    "data",
    "environment",
    "experts",
    "graphs",
    "grids",
    "memory",
    "optimizer",
    "overlap",
    "precision",
    "shapes",
    "splits",
]
