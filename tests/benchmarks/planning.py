"""The CPU time of plans, beside llm-analysis: python tests/benchmarks/planning.py"""

import itertools
import logging
import time

from llm_analysis import config as theirs
from llm_analysis.analysis import ActivationRecomputation, DSZeRO, LLMAnalysis

from perf_recipes import registry
from perf_recipes_planner import plan, plan_deadline
from perf_recipes_planner.cost import schedule

REPEATS = 5
RECIPES = ("qwen3_235b_a22b_pretrain_256gpu_h100_fp8cs", "deepseek_v3_pretrain_1024gpu_h100_bf16")
TOKENS = 15e12
# A recipe, the settings that are pinned, and the days.
DEADLINES = (
    (RECIPES[0], {}, 30),
    (RECIPES[0], {"train.global_batch_size": 1536}, 90),
    ("deepseek_v3_pretrain_256gpu_gb200_fp8mx", {}, 30),
    ("llama3_70b_pretrain_64gpu_gb200_fp8cs", {}, 10),
    ("llama3_70b_pretrain_64gpu_h100_bf16", {"model.pipeline_model_parallel_size": 5}, 30),
)


def clear_caches():
    schedule.stages_of.cache_clear()
    schedule.distinct_stages.cache_clear()
    schedule.micro_batches_in_flight.cache_clear()


def time_deadline(name, pinned, days):
    clear_caches()
    config = registry.get(name)
    config.update(pinned)
    start = time.process_time()
    found = plan_deadline(config, TOKENS, days, fixed=pinned)
    return time.process_time() - start, found.num_gpus if found.candidates else 0


def time_plan(name, num_gpus):
    clear_caches()
    config = registry.get(name)
    start = time.process_time()
    evaluated = plan(config, num_gpus=num_gpus).evaluated
    return time.process_time() - start, evaluated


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
        start = time.process_time()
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
        seconds += time.process_time() - start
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
    for name, pinned, days in DEADLINES:
        seconds, num_gpus = min(time_deadline(name, pinned, days) for _ in range(REPEATS))
        print(f"{name} {pinned or ''} in {days} days: {seconds:.2f} s, {num_gpus:,} GPUs")
