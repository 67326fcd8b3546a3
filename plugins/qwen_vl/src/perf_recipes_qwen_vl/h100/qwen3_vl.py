"""Qwen3-VL 30B-A3B and 235B-A22B on H100."""

from perf_recipes import Model, recipe, tuning
from perf_recipes_qwen_vl import common, models
from perf_recipes_qwen_vl.common import UNMEASURED, ConfigContainer

_NO_VIRTUAL_STAGES = (
    "Differs from NVIDIA's recipe, which fails at start-up: the engine cannot build this model "
    "with virtual stages, and without them a pipeline cannot overlap its token exchange."
)
_FROZEN = "As in NVIDIA's, only the vision projection is trained."
_NOTE_30B = f"{_NO_VIRTUAL_STAGES} {UNMEASURED} {_FROZEN}"
_NOTE_235B = (
    f"{_NO_VIRTUAL_STAGES} PP=8 does not divide 94 layers, so each end stage takes 11. "
    f"{UNMEASURED} {_FROZEN}"
)


@recipe(note=_NOTE_30B)
def qwen3_vl_30b_a3b_pretrain_16gpu_h100_bf16_config() -> ConfigContainer:
    """Qwen3-VL 30B-A3B pretrain: 16× H100, BF16, PP=2 EP=8."""
    cfg = _30b("bf16")
    cfg.rng.te_rng_tracker = True
    return cfg


@recipe(note=_NOTE_30B)
def qwen3_vl_30b_a3b_pretrain_16gpu_h100_fp8cs_config() -> ConfigContainer:
    """Qwen3-VL 30B-A3B pretrain: 16× H100, FP8 current scaling, PP=2 EP=8."""
    return _30b("fp8cs")


@recipe(note=_NOTE_235B)
def qwen3_vl_235b_a22b_pretrain_256gpu_h100_bf16_config() -> ConfigContainer:
    """Qwen3-VL 235B-A22B pretrain: 256× H100, BF16, TP=2 PP=8 EP=32."""
    return _235b("bf16")


@recipe(note=_NOTE_235B)
def qwen3_vl_235b_a22b_pretrain_256gpu_h100_fp8cs_config() -> ConfigContainer:
    """Qwen3-VL 235B-A22B pretrain: 256× H100, FP8 current scaling, TP=2 PP=8 EP=32."""
    return _235b("fp8cs")


def _30b(precision: str) -> ConfigContainer:
    cfg = _projection_only(models.qwen3_vl_30b_a3b(), 16, precision)
    tuning.set_layout(cfg, pp=2, ep=8, global_batch=512)
    cfg.comm_overlap.tp_comm_overlap = True
    return cfg


def _235b(precision: str) -> ConfigContainer:
    cfg = _projection_only(models.qwen3_vl_235b_a22b(), 256, precision)
    tuning.set_layout(cfg, tp=2, pp=8, ep=32, global_batch=1024)
    cfg.model.num_layers_in_first_pipeline_stage = 11
    cfg.model.num_layers_in_last_pipeline_stage = 11
    common.weigh_tokens_equally(cfg)
    return cfg


def _projection_only(model: Model, num_gpus: int, precision: str) -> ConfigContainer:
    cfg = common.pretrain(model, num_gpus, "h100", precision)
    cfg.model.freeze_language_model = cfg.model.freeze_vision_model = True
    common.expose_token_exchange(cfg)
    cfg.model.cuda_graph_impl = "transformer_engine"
    cfg.model.cuda_graph_modules = ["moe_router", "moe_preprocess"]
    return cfg
