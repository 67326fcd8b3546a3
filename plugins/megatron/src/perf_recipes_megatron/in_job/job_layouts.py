"""Under which layouts the engine can resume a checkpoint. Settings go by dotted key."""

from typing import Any, NamedTuple

Settings = dict[str, Any]

RESHARDS = "checkpoint.dist_ckpt_optim_fully_reshardable"
_TP, _EP = "model.tensor_model_parallel_size", "model.expert_model_parallel_size"
_ETP, _FSDP = "model.expert_tensor_parallel_size", "ddp.use_megatron_fsdp"
_WEIGHT_SHARDS = "model.tensor_parallel_num_weight_shards"
_PP, _VP = "model.pipeline_model_parallel_size", "model.virtual_pipeline_model_parallel_size"
_GRID = (_TP, _PP, _EP, _ETP)
# These decide which parameters share a buffer, and the engine's usual format saves whole buffers.
_OF_THE_BUFFERS = (
    *_GRID, _VP,
    "mixed_precision.fp8_param_gather", "mixed_precision.fp4_param_gather",
)  # fmt: skip
_OF_THE_SPLIT = (
    "model.num_layers_in_first_pipeline_stage", "model.num_layers_in_last_pipeline_stage",
    "model.account_for_embedding_in_pipeline_split", "model.account_for_loss_in_pipeline_split",
)  # fmt: skip
_SPLITS_AS_TEXT = ("model.pipeline_model_parallel_layout", "model.hybrid_layer_pattern")


class Obstacle(NamedTuple):
    keys: list[str]
    """The settings that must be as they were."""
    reason: str
    way_out: str = ""


def obstacle(saved: Settings, wanted: Settings) -> Obstacle | None:
    """Return why the engine cannot load the optimizer's state under the wanted layout."""
    if _TP not in saved:
        return None
    if bool(saved.get(_FSDP)) != bool(wanted.get(_FSDP)):
        further = obstacle(saved, wanted | {_FSDP: saved.get(_FSDP)})
        reason = "FSDP and the usual optimizer cannot read each other's format"
        return Obstacle([_FSDP, *(further.keys if further else ())], reason)
    if has_whole_buffers(saved):
        keys = _changed(saved, wanted, _OF_THE_BUFFERS) + _changed_split(saved, wanted)
        way_out = f"To move it, first let it save once in that layout with {RESHARDS}=true"
        reason = "its optimizer's state was saved for that layout alone"
        return Obstacle(keys, reason, way_out) if keys else None
    has_weight_shards = any(_shards_weights(settings) for settings in (saved, wanted))
    if has_weight_shards and (keys := _changed(saved, wanted, (_TP, _ETP, _WEIGHT_SHARDS))):
        return Obstacle(keys, "the engine cannot change the weight shards of a checkpoint")
    if saved.get("model.moe_mlp_glu_interleave_size") and (
        keys := _changed(saved, wanted, (_ETP,))
    ):
        return Obstacle(keys, "interleaved weights of experts would be cut in the wrong places")
    if _has_expert_optimizer(saved) != _has_expert_optimizer(wanted):
        reason = "experts have an optimizer of their own only when EP is above 1 or ETP is not TP"
        return Obstacle(_changed(saved, wanted, (_EP, _ETP, _TP)), reason)
    return None


def untested_changes(saved: Settings, wanted: Settings) -> list[str]:
    """Return the changes of grid that the engine does not refuse, but that no test has tried."""
    is_tested = saved.get(RESHARDS) and not saved.get(_FSDP)
    return [] if is_tested or _TP not in saved else _changed(saved, wanted, _GRID)


def has_whole_buffers(saved: Settings) -> bool:
    is_sharded = saved.get("optimizer.use_distributed_optimizer", True) and not saved.get(_FSDP)
    return bool(is_sharded and not saved.get(RESHARDS))


def value_of(settings: Settings, key: str) -> Any:
    """Return a setting as the engine takes it. Without experts, their sizes do not count."""
    if key in (_EP, _ETP) and not settings.get("model.num_moe_experts"):
        return 1
    if key == _VP:  # A split can imply it, and one virtual stage is none.
        texts = [text for name in _SPLITS_AS_TEXT if isinstance(text := settings.get(name), str)]
        stages = max((len(_stages(text)) for text in texts), default=0)
        size = settings.get(_VP) or stages // settings[_PP]
        return size if size > 1 else None
    if key == _ETP and settings[_EP] > 1:
        return settings.get(key) or 1
    if key in (_ETP, _WEIGHT_SHARDS):
        return settings.get(key) or settings[_TP]
    return settings.get(key)


def _changed(saved: Settings, wanted: Settings, keys: tuple[str, ...]) -> list[str]:
    return [
        key for key in keys if (value_of(saved, key) or None) != (value_of(wanted, key) or None)
    ]


def _changed_split(saved: Settings, wanted: Settings) -> list[str]:
    """Splits cannot be compared where the engine counts the layers otherwise than we do."""
    if saved.get("model.num_layers") != wanted.get("model.num_layers"):
        return []
    keys = tuple(key for key in _OF_THE_SPLIT if key in saved)
    texts = [
        key
        for key in _SPLITS_AS_TEXT
        if isinstance(saved.get(key), str) and _stages(saved[key]) != _stages(wanted.get(key))
    ]
    return _changed(saved, wanted, keys) + texts


def _stages(split: str | None) -> list[str]:
    """Return each stage's layers, from a layout or from a pattern without its prediction layers."""
    stages = (split or "").partition("/")[0].replace(",", "").split("|")
    return stages if len(stages) > 1 else []


def _shards_weights(settings: Settings) -> bool:
    return bool(value_of(settings, _WEIGHT_SHARDS) != settings[_TP])


def _has_expert_optimizer(settings: Settings) -> bool:
    is_apart = value_of(settings, _EP) > 1 or value_of(settings, _ETP) != settings[_TP]
    return bool(settings.get("model.num_moe_experts") and is_apart and not settings.get(_FSDP))
