"""The family's part in the suites of `accept`. docs/accepting.md says what each is for."""

from perf_recipes import Suite

_BLACKWELL = ("b200", "b300", "gb200", "gb300")
_EXEMPLAR = [
    "llama3_70b_pretrain_64gpu_h100_bf16",
    "llama3_70b_pretrain_64gpu_h100_fp8cs",
    *(f"llama3_70b_pretrain_64gpu_{gpu}_fp8mx" for gpu in ("b200", "b300")),
    *(f"llama3_70b_pretrain_64gpu_{gpu}_fp8cs" for gpu in ("gb200", "gb300")),
    *(f"llama3_70b_pretrain_64gpu_{gpu}_nvfp4" for gpu in _BLACKWELL),
    *(f"llama31_405b_pretrain_256gpu_{gpu}_fp8cs" for gpu in _BLACKWELL),
    *(f"llama31_405b_pretrain_256gpu_{gpu}_nvfp4" for gpu in _BLACKWELL),
]
_PUBLISHED = ["llama3_8b_pretrain_8gpu_b200_fp8cs"]
_SMALL = [f"llama3_8b_pretrain_8gpu_{gpu}_fp8cs" for gpu in ("h100", *_BLACKWELL, "vrnvl72")]

SUITES = [Suite("exemplar", _EXEMPLAR), Suite("published", _PUBLISHED), Suite("small", _SMALL)]
