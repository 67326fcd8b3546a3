"""Whether anything balances the load of a run's experts, and what a real run adds if not."""

from typing import Any

from perf_recipes import Architecture, ConfigContainer
from perf_recipes_preflight.problems import Remedy

_METHOD, _WEIGHT = "moe_router_load_balancing_type", "moe_aux_loss_coeff"
_HAS_BIAS, _RATE = "moe_router_enable_expert_bias", "moe_router_bias_update_rate"
_ENGINE_DEFAULTS = {_METHOD: "aux_loss", _WEIGHT: 0.0, _HAS_BIAS: False, _RATE: 1e-3}
_METHODS_WITHOUT_A_LOSS = ("sinkhorn", "quantile_balancing")
_BY_BIAS = {f"model.{_RATE}": _ENGINE_DEFAULTS[_RATE]}
_BY_LOSS = {f"model.{_METHOD}": "aux_loss", f"model.{_WEIGHT}": 1e-3}  # Bridge's usual weight.


def missing_balance(config: ConfigContainer) -> Remedy:
    """Return the pass-throughs that would balance a pretraining run's experts, if nothing does."""
    model = config.model
    if not (model.has_experts and model.architecture and config.task == "pretrain"):
        return {}
    methods, has_bias = str(_setting(config, _METHOD)), _setting(config, _HAS_BIAS)
    weights = _setting(config, _WEIGHT)
    has_method = "aux_loss" in methods
    has_weight = any(weights if isinstance(weights, list) else [weights])
    if (has_method and has_weight) or (has_bias and _setting(config, _RATE)):
        return {}
    if any(name in methods for name in _METHODS_WITHOUT_A_LOSS):
        return {}
    wanted = dict(_BY_BIAS if has_bias else _BY_LOSS)
    if has_weight and f"model.{_WEIGHT}" in config.passthrough:  # The user's own.
        wanted.pop(f"model.{_WEIGHT}", None)
    if has_method and f"model.{_METHOD}" in config.passthrough:
        wanted.pop(f"model.{_METHOD}", None)
    return {f"+{key}": value for key, value in wanted.items()}


def added_balance(config: ConfigContainer) -> list[str]:
    """Return the names of the config's pass-throughs that are as `missing_balance` gives them."""
    return [
        key
        for settings in (_BY_BIAS, _BY_LOSS)
        if all(config.passthrough.get(key) == value for key, value in settings.items())
        for key in settings
    ]


def _setting(config: ConfigContainer, name: str) -> Any:
    """Return one of the router's settings as the engine will have it."""
    model, values = config.model, config.model.hf_text_config
    architecture = model.architecture or Architecture("", "")
    usual_key = "router_aux_loss_coef" if name == _WEIGHT else None
    hf_key = architecture.hf_keys.get(name, usual_key)
    sources = (
        config.passthrough.get(f"model.{name}"),
        values.get(hf_key) if hf_key else None,
        values.get(name),  # An imported model that no family knows has the engine's own names.
        architecture.builds.get(name),
        _ENGINE_DEFAULTS[name],
    )
    return next(value for value in sources if value is not None)
