"""Made-up training logs, in the engine's formats."""

BRIDGE_MEMORY = (
    "[Rank {rank}] (after {step} iterations) memory (GB) | mem-allocated-gigabytes: 41.2 | "
    "mem-reserved-gigabytes: 66.1 | mem-max-allocated-gigabytes: {peak} | "
    "mem-max-reserved-gigabytes: 66.1 | mem-alloc-retires: 0"
)


def step_lines(step, seconds, *, batch=1024, tflops=299.3, total=50, is_nan=False):
    """Rank 0's line, and the last rank's."""
    loss = "" if is_nan else f" lm loss: {8 + 4 / step:.6E} |"
    return [
        f"Step Time : {seconds:.2f}s GPU utilization: {tflops:.1f}MODEL_TFLOP/s/GPU",
        f" [2026-03-02 09:14:07] iteration {step:8d}/{total:8d} | consumed samples: {step * batch:12d} |"
        f" elapsed time per iteration (ms): {seconds * 1000:.1f} | throughput per GPU (TFLOP/s/GPU): {tflops:.1f} |"
        f" learning rate: 2.900000E-04 | global batch size: {batch:5d} |{loss} loss scale: 1.0 |"
        f" grad norm: {'nan' if is_nan else 0.912} | number of skipped iterations:   0 |"
        " number of nan iterations:   0 |",
    ]


def run_lines(
    seconds=20.15, steps=range(1, 51), *, slow=(), nan_from=99**9, tflops=299.3, **options
):
    """A run whose first step is ten times slower, and which settles over the next 25."""
    lines = []
    for step in steps:
        factor = 10 if step == steps[0] else 3 if step in slow else 1 + max(0, 25 - step) / 100
        lines += step_lines(
            step, seconds * factor, tflops=tflops / factor, is_nan=step >= nan_from, **options
        )
        if step <= 2:
            lines += [
                BRIDGE_MEMORY.format(rank=r, step=step, peak=60.166 + step - r) for r in (0, 1)
            ]
    return lines
