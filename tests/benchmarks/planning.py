"""Time whole plans, beside llm-analysis: python tests/benchmarks/planning.py"""

import itertools
import logging
import time

from llm_analysis import config as theirs
from llm_analysis.analysis import ActivationRecomputation, DSZeRO, LLMAnalysis

from perf_recipes import registry
from perf_recipes_planner import plan
from perf_recipes_planner.cost import schedule

REPEATS = 3
RECIPES = ("qwen3_235b_a22b_pretrain_256gpu_h100_fp8cs", "deepseek_v3_pretrain_1024gpu_h100_bf16")


def time_plan(name, num_gpus):
    schedule.stages_of.cache_clear()
    schedule.distinct_stages.cache_clear()
    schedule.micro_batches_in_flight.cache_clear()
    config = registry.get(name)
    start = time.perf_counter()
    evaluated = plan(config, num_gpus=num_gpus).evaluated
    return time.perf_counter() - start, evaluated


def time_llm_analysis():
    """The nearest shape of model that it takes, with its logging off. Only layouts that it accepts are timed."""
    logging.disable()
    model = theirs.ModelConfig(
        name="235b", num_layers=94, n_head=64, hidden_dim=4096, vocab_size=151936, max_seq_len=4096,
        num_key_value_heads=4, ffn_embed_dim=4096, moe_num_experts=128, moe_top_k=8,
    )  # fmt: skip
    gpu = theirs.get_gpu_config_by_name("h100-sxm-80gb")
    seconds = evaluated = 0
    for tp, pp, recompute in list(itertools.product((1, 2, 4), (2, 4, 8, 16), (0, 1, 2))) * 100:
        start = time.perf_counter()
        sizes = theirs.ParallelismConfig(
            tp_size=tp, pp_size=pp, dp_size=1024 // tp // pp, ep_size=8
        )
        try:
            LLMAnalysis(model, gpu, parallelism_config=sizes).training(
                batch_size_per_gpu=1,
                global_batch_size=32768,
                seq_len=4096,
                activation_recomputation=ActivationRecomputation(recompute),
                ds_zero=DSZeRO.STAGE_1,
            )
        except AssertionError:
            continue
        seconds += time.perf_counter() - start
        evaluated += 1
    return seconds, evaluated


if __name__ == "__main__":
    seconds, evaluated = min(time_llm_analysis() for _ in range(REPEATS))
    their_rate = evaluated / seconds
    print(f"llm-analysis: {evaluated:,} layouts, {their_rate:,.0f} a second")
    for name, num_gpus in itertools.product(RECIPES, (1024, 16384)):
        seconds, evaluated = min(time_plan(name, num_gpus) for _ in range(REPEATS))
        rate = evaluated / seconds
        print(
            f"{name} on {num_gpus:,} GPUs: {seconds:.2f} s, {evaluated:,} layouts, "
            f"{rate:,.0f} a second ({rate / their_rate:.1f} times as many)"
        )
