"""The part of a layout that decides what one block costs."""

from typing import NamedTuple

import numpy as np

from perf_recipes import Model
from perf_recipes_planner.cost.arrays import Value, where
from perf_recipes_planner.cost.constants import Constants


class Shard(NamedTuple):
    tp: Value
    cp: Value
    ep: Value
    etp: Value
    splits_sequence: Value
    overlaps_tp: Value
    nvlink_gpus: Value
    micro_batch: Value
    is_pipelined: Value

    def tokens(self, seq_length: int, tokens_per_sample: int | None) -> tuple[Value, Value]:
        """Return a micro-batch's tokens in a TP group, and on one GPU between its matmuls."""
        if tokens_per_sample:
            tokens = self.micro_batch * tokens_per_sample
            return tokens, tokens
        tokens = self.micro_batch * seq_length / self.cp
        return tokens, where(self.splits_sequence, tokens / self.tp, tokens)

    def busiest_share(self, model: Model, constants: Constants) -> Value:
        """Return the tokens of the busiest GPU's experts, over those of balanced routing."""
        if model.moe_pad_expert_input_to_capacity:
            return model.moe_expert_capacity_factor or 1
        if model.moe_router_force_load_balancing:
            return 1
        # About the largest of EP draws from a bell curve.
        return 1 + constants.routing_spread * (2 * np.log(self.ep)) ** 0.5
