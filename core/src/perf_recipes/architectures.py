"""Hugging Face architectures that a plugin vouches for, having tested them against the engine."""

from collections.abc import Callable, Mapping
from typing import Any, Literal, NamedTuple

from perf_recipes import hookspecs
from perf_recipes.plugins import Plugin, Plugins

Choices = Mapping[str, tuple[Any, ...]]
"""Values by Hugging Face key. `rope.KEY` is an entry of rope_scaling or rope_parameters, and
`rope.TYPE.KEY` is the same under one type of RoPE only."""
_NONE: Choices = {}


class Architecture(NamedTuple):
    """What Megatron Bridge builds for one Hugging Face architecture, and what it refuses."""

    name: str
    """The entry of `architectures` in its config.json."""
    model_type: str
    takes: Choices = _NONE
    """The values that the engine accepts for a key. It refuses any other."""
    assumes: Choices = _NONE
    """The values that the engine honours. Given any other, it builds the model as for the first."""
    rope_needs: Choices = _NONE
    """The entries that each of the architecture's own types of RoPE must have."""
    harmless_keys: tuple[str, ...] = ()
    """Keys that change nothing that the checks or the estimate depend on."""
    heads_divide_hidden_size: bool = False
    """Whether Transformers insists that the number of heads divides the hidden size."""
    kinds: tuple[str, ...] = ()
    """The kinds of layer that it can have. Only these read its Hugging Face values.

    Attention and the MLP always do. With no list, so do experts, Mamba, gated delta net and the
    vision tower, and `import` never takes a run for this architecture.
    """
    builds: Mapping[str, Any] = {}
    """The engine's settings for it, where they differ from the usual: see docs/plugins.md."""
    hf_keys: Mapping[str, str | None] = {}
    """Its key for an engine setting, where that is not the usual one. None: it has no key."""
    ropes: Mapping[str, Mapping[str, Any]] = {}
    """The engine's settings for each type of RoPE scaling. `${key}` is one of its entries."""
    converts: Choices = _NONE
    """The values with which the engine can load and export Hugging Face weights."""
    exports: Mapping[str, str] = {}
    """The model field for each key that an export's config needs, and `hf_config` does not hold."""
    quantized_weights: Mapping[str, tuple[str, ...]] = {}
    """For each `quant_method` of published weights, the releases that load it correctly."""
    merge_only_targets: Mapping[str, tuple[str, ...] | None] = {}
    """LoRA targets whose adapters PEFT cannot reproduce, each with its releases, or None for all.
    `experts` stands for the MLP's targets in a model that has experts."""
    implies: Mapping[str, Any] = {}
    """Model fields that its config.json does not state, such as `qk_layernorm`."""
    split_by: Literal["layout", "pattern", "both"] = "layout"
    """Where the engine builds a layer as two positions of a pattern: whether it takes the
    pipeline's split from the layout string, from marks in that pattern, or from both."""
    recognised_by: Mapping[str, Any] = {}
    """Engine settings that a run must have for `import` to take it for this architecture. They
    tell it from others that have the same kinds of layer."""
    suggested_by: Mapping[str, Any] = {}
    """Engine settings with which `import` prefers it to a twin, and that a run need not have."""
    has_own_layers: bool = False
    """Whether Bridge builds it with code of its own, which Megatron-LM's flags cannot describe."""
    settings_from_hf: Callable[[Mapping[str, Any]], Mapping[str, Any]] | None = None
    """Given the language model's Hugging Face values, returns the engine settings that Bridge
    works out from them, where `hf_keys` and `ropes` cannot say it."""
    hf_from_settings: Callable[[Mapping[str, Any]], Mapping[str, Any]] | None = None
    """The reverse, for `import`: given a run's engine settings, returns those values."""


def known_architectures(plugins: Plugins) -> dict[str, Architecture]:
    def claim(plugin: Plugin, name: str) -> int:
        """A family outranks a plugin that only vouches, so that its recipes stay as they are."""
        of_a_family = (hookspecs.perf_recipes_register, hookspecs.perf_recipes_model_from_hf)
        return sum(plugins.implements(plugin, hook) for hook in of_a_family)

    return plugins.records(hookspecs.perf_recipes_architectures, Architecture, claim=claim)


def named_architecture(hf_config: Mapping[str, Any], plugins: Plugins) -> Architecture | None:
    """Return the architecture that a config names, or that of its model type if it names none."""
    known, names = known_architectures(plugins), hf_config.get("architectures")
    if names and isinstance(names, list):
        found = known.get(str(names[0]))
    else:
        model_type = hf_config.get("model_type")
        found = next((each for each in known.values() if each.model_type == model_type), None)
    if found:
        plugins.require_one_owner(Architecture, found.name)
    return found


def vouched_architecture(hf_config: Mapping[str, Any], plugins: Plugins) -> Architecture | None:
    """Return the architecture that has both the name and the model type of a config."""
    found = named_architecture(hf_config, plugins) if hf_config.get("architectures") else None
    return found if found and found.model_type == hf_config.get("model_type") else None
