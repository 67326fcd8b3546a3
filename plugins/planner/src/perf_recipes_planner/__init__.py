"""Estimate a config's memory and speed without a GPU, and plan the best layout."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from perf_recipes_planner.advice import ways_to_fit
    from perf_recipes_planner.budgets import Assumptions, Budget, budget
    from perf_recipes_planner.calibration import Calibration, calibrate
    from perf_recipes_planner.cost.blocks import (
        Block,
        LayerCost,
        Saved,
        norm_and_residual_width,
        normed_input,
    )
    from perf_recipes_planner.cost.kinds import block_of
    from perf_recipes_planner.cost.memory import StageMemory
    from perf_recipes_planner.cost.step_time import StepTime
    from perf_recipes_planner.estimates import Estimate, estimate
    from perf_recipes_planner.planning import Candidate, Plan, plan
    from perf_recipes_planner.sizing import plan_deadline, plan_smallest

__all__ = [
    "Assumptions",
    "Block",
    "Budget",
    "Calibration",
    "Candidate",
    "Estimate",
    "LayerCost",
    "Plan",
    "Saved",
    "StageMemory",
    "StepTime",
    "block_of",
    "budget",
    "calibrate",
    "estimate",
    "norm_and_residual_width",
    "normed_input",
    "plan",
    "plan_deadline",
    "plan_smallest",
    "ways_to_fit",
]

# This package's entry point loads with every registry, so its names load only on first use.
_NAMES_BY_MODULE = {
    "advice": ("ways_to_fit",),
    "budgets": ("Assumptions", "Budget", "budget"),
    "calibration": ("Calibration", "calibrate"),
    "cost.blocks": ("Block", "LayerCost", "Saved", "norm_and_residual_width", "normed_input"),
    "cost.kinds": ("block_of",),
    "cost.memory": ("StageMemory",),
    "cost.step_time": ("StepTime",),
    "estimates": ("Estimate", "estimate"),
    "planning": ("Candidate", "Plan", "plan"),
    "sizing": ("plan_deadline", "plan_smallest"),
}


def __getattr__(name: str) -> Any:
    for module, names in _NAMES_BY_MODULE.items():
        if name in names:
            return getattr(importlib.import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
