"""The built-in rules, one small function each. Importing a module declares its rules."""

from perf_recipes_preflight.rules import (
    alignment,
    architecture,
    attention,
    cluster,
    data,
    engine,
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
    "alignment",
    "architecture",
    "attention",
    "cluster",
    "data",
    "engine",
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
