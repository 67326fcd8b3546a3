"""Time a cold `registry.get`, and with many plugins: python tests/benchmarks/lookup.py"""

import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

RUNS = 21
TARGET_RATIO = 2
"""A cold lookup may take this many times as long as importing the packages that it needs."""
IMPORTS = "import attrs, pluggy, importlib_metadata"
LOOKUP = "from perf_recipes import registry; registry.get('qwen3_30b_a3b_pretrain_16gpu_h100_bf16')"
PROBE = """
import resource, time
start = time.perf_counter()
{}
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024)
"""


def measure(*programs, path=""):
    """Median (seconds, MiB) of each program in a fresh interpreter, run in turns."""

    def once(program):
        command = [sys.executable, "-c", PROBE.format(program)]
        printed = subprocess.check_output(command, env={**os.environ, "PYTHONPATH": path})
        return [float(word) for word in printed.split()]

    rounds = [[once(program) for program in programs] for _ in range(RUNS)]
    return [
        [statistics.median(column) for column in zip(*samples, strict=True)]
        for samples in zip(*rounds, strict=True)
    ]


def add_plugin(folder, number):
    name = f"many{number}"
    source = "import sys\nfrom perf_recipes import ConfigContainer, hookimpl, recipes_in\n"
    source += "".join(
        f"def {name}_pretrain_{gpus}gpu_h100_bf16_config():\n    return ConfigContainer()\n"
        for gpus in range(1, 101)
    )
    source += (
        "@hookimpl\ndef perf_recipes_register():\n    return recipes_in(sys.modules[__name__])\n"
    )
    (folder / f"{name}.py").write_text(source)
    (info := folder / f"{name}-1.0.dist-info").mkdir()
    (info / "METADATA").write_text(f"Name: {name}\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text(f"[perf_recipes]\n{name} = {name}\n")


if __name__ == "__main__":
    (floor, _), (seconds, mebibytes) = measure(IMPORTS, LOOKUP)
    print(f"importing attrs, pluggy and importlib-metadata: {floor * 1e3:.0f} ms")
    print(f"cold lookup: {seconds * 1e3:.0f} ms ({seconds / floor:.2f} times), {mebibytes:.0f} MiB")
    verdict = "met" if seconds <= TARGET_RATIO * floor else "missed"
    print(f"target of at most {TARGET_RATIO} times: {verdict}")
    with tempfile.TemporaryDirectory() as folder:
        for have, count in ((0, 25), (25, 50), (50, 100)):
            for number in range(have, count):
                add_plugin(Path(folder), number)
            ((total, _),) = measure(LOOKUP, path=folder)
            each = (total - seconds) / count
            print(
                f"{count} more plugins of 100 recipes: {total * 1e3:.0f} ms, {each * 1e3:.1f} ms each"
            )
