"""The family's part in the suites of `accept`. docs/accepting.md says what each is for."""

from perf_recipes import Suite

_BLACKWELL = ("b200", "b300", "gb200", "gb300")
_EXEMPLAR = [f"qwen3_235b_a22b_pretrain_256gpu_{gpu}_bf16" for gpu in ("h100", *_BLACKWELL)]
_PUBLISHED = [
    "qwen3_30b_a3b_pretrain_16gpu_h100_bf16",
    *(f"qwen3_30b_a3b_pretrain_8gpu_{gpu}_fp8mx" for gpu in _BLACKWELL),
]
_SMALL = [*_PUBLISHED, "qwen3_30b_a3b_pretrain_8gpu_vrnvl72_fp8mx"]

SUITES = [Suite("exemplar", _EXEMPLAR), Suite("published", _PUBLISHED), Suite("small", _SMALL)]
