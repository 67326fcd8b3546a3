"""The family's part in the suites of `accept`. docs/accepting.md says what each is for."""

from perf_recipes import Suite

_BLACKWELL = ("b200", "b300", "gb200", "gb300")
_EXEMPLAR = [
    *(f"deepseek_v3_pretrain_256gpu_{gpu}_bf16" for gpu in _BLACKWELL),
    *(f"deepseek_v3_pretrain_256gpu_{gpu}_fp8mx" for gpu in _BLACKWELL),
    *(f"deepseek_v3_pretrain_256gpu_{gpu}_nvfp4" for gpu in ("b300", "gb200", "gb300")),
]

SUITES = [Suite("exemplar", _EXEMPLAR)]
