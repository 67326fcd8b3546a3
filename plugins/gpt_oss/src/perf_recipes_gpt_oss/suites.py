"""The family's part in the suites of `accept`. docs/accepting.md says what each is for."""

from perf_recipes import Suite

_BLACKWELL = ("b200", "b300", "gb200", "gb300")
_EXEMPLAR = [f"gpt_oss_120b_pretrain_64gpu_{gpu}_bf16" for gpu in ("h100", *_BLACKWELL)]
_PUBLISHED = [f"gpt_oss_120b_pretrain_64gpu_{gpu}_fp8mx" for gpu in ("b300", "gb200", "gb300")]

SUITES = [Suite("exemplar", _EXEMPLAR), Suite("published", _PUBLISHED)]
