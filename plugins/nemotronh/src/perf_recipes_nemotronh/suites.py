"""The family's part in the suites of `accept`. docs/accepting.md says what each is for."""

from perf_recipes import Suite

_BLACKWELL = ("b200", "b300", "gb200", "gb300")
_EXEMPLAR = [
    *(f"nemotronh_56b_pretrain_64gpu_{gpu}_fp8cs" for gpu in ("h100", *_BLACKWELL)),
    *(f"nemotron_3_super_pretrain_64gpu_{gpu}_bf16" for gpu in _BLACKWELL),
    *(f"nemotron_3_super_pretrain_64gpu_{gpu}_fp8mx" for gpu in ("b200", "gb300")),
]
_PUBLISHED = [
    "nemotron_3_5_lightning_pretrain_16gpu_h100_bf16",
    *(f"nemotron_3_nano_pretrain_8gpu_{gpu}_fp8mx" for gpu in ("b200", "b300")),
]

SUITES = [Suite("exemplar", _EXEMPLAR), Suite("published", _PUBLISHED)]
