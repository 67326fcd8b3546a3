"""Time `check`: python tests/benchmarks/checking.py"""

import json
import timeit
from pathlib import Path

from perf_recipes import registry
from perf_recipes_preflight import check, scale


def configs_a_second(configs):
    return len(configs) / min(
        timeit.repeat(lambda: [check(c) for c in configs], number=1, repeat=7)
    )


if __name__ == "__main__":
    recipes = [registry.get(name) for name in registry.names()]
    edited = {True: [], False: []}
    for line in (Path(__file__).parent.parent / "data/verdicts.jsonl").read_text().splitlines():
        row = json.loads(line)
        edited[row["starts"]].append(config := registry.get(row["recipe"]))
        config.update(row["overrides"])
    groups = {
        "the recipes": recipes,
        "the recipes on about 65,536 GPUs": [
            scale(config, 2**16 - 2**16 % config.cluster.num_gpus) for config in recipes
        ],
        "edits that start": edited[True],
        "edits that fail, with their fixes": edited[False],
    }
    for label, configs in groups.items():
        print(f"check, {label}: {configs_a_second(configs):,.0f} a second")
