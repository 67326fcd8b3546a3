"""The family's part in the suites of `accept`. docs/accepting.md says what each is for."""

from perf_recipes import Suite

_BLACKWELL = ("b200", "b300", "gb200", "gb300")
_EXEMPLAR = [f"kimi_k2_pretrain_256gpu_{gpu}_fp8mx" for gpu in _BLACKWELL]

SUITES = [Suite("exemplar", _EXEMPLAR)]
