"""What the node check measures, and the figures that others have published for it."""

from typing import NamedTuple


class Metric(NamedTuple):
    key: str
    """Its name in the check's log."""
    title: str
    unit: str
    least_share: float
    """The share of a published figure below which healthy hardware does not fall."""


# The published matmuls use the best shape that a search found, in short bursts.
MATMUL = Metric("matmul_tflops", "matmul", "TFLOP/s", least_share=0.65)
MEMORY = Metric("memory_gb_per_second", "memory copy", "GB/s", least_share=0.75)
# The published all-reduces use NVLink SHARP, without which H200 reaches 76% of its figure.
ALL_REDUCE = Metric("all_reduce_gb_per_second", "all-reduce in a node", "GB/s", least_share=0.65)
ALL_TO_ALL = Metric("all_to_all_gb_per_second", "all-to-all in a node", "GB/s", least_share=0.65)
# All pairs run at once, and share the switches.
LINK = Metric("link_gb_per_second", "network link", "GB/s", least_share=0.6)


class Figure(NamedTuple):
    value: float
    source: str


_BEST_SHAPE = "stas00/ml-engineering, compute/accelerator/README.md: BF16, the best shape found"
_NETWORK = "stas00/ml-engineering, network/README.md: at 1 GiB"
_AZURE = "Azure/AI-benchmarking-guide, Azure_Results"
_AZURE_BASELINE = "Azure/ai-infrastructure-on-azure, sku_performance_baseline: precision not stated"
_NCCL_TESTS = "NVIDIA/nccl-tests, issues 196, 267 and 290: 46 GB/s for each 400 Gbit/s"

_FIGURES = {
    MATMUL: {
        "h100": Figure(795, _BEST_SHAPE),
        "h200": Figure(795, _BEST_SHAPE),
        "b200": Figure(1745, _BEST_SHAPE),
        "b300": Figure(1769, _BEST_SHAPE),
        "gb200": Figure(1822, _BEST_SHAPE),
        "gb300": Figure(1850, _AZURE_BASELINE),
    },
    MEMORY: {"h100": Figure(2900, _AZURE), "h200": Figure(4010, _AZURE)},
    ALL_REDUCE: {
        "h100": Figure(466, f"{_AZURE}: at 1 GiB"),
        "h200": Figure(468, f"{_AZURE}: at 1 GiB"),
        "b200": Figure(723, _NETWORK),
        "gb200": Figure(680, f"{_AZURE}: at 8 GiB"),
    },
}


def published_figures(
    gpu: str, nic_gbit_per_second: float, *, is_usual_node: bool
) -> dict[Metric, Figure]:
    """`is_usual_node` says whether a node has the usual number of GPUs for their type."""
    figures = {metric: by_gpu[gpu] for metric, by_gpu in _FIGURES.items() if gpu in by_gpu}
    if not is_usual_node:
        figures.pop(ALL_REDUCE, None)
    return figures | {LINK: Figure(46 * nic_gbit_per_second / 400, _NCCL_TESTS)}
