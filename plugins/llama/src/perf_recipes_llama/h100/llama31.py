"""Llama 3.1 405B on H100."""

from perf_recipes import Published, recipe, tuning
from perf_recipes_llama import common
from perf_recipes_llama.common import ARCHIVE, ConfigContainer
from perf_recipes_llama.models import llama31_405b


def llama31_405b_pretrain_1024gpu_h100_bf16_config() -> ConfigContainer:
    """Llama 3.1 405B pretrain: 1024× H100, BF16, TP=8 PP=8 CP=2."""
    return _405b("bf16", "bf16_h100_h16384_tp8_cp2_mbs1_seqlen8192")


@recipe(
    published=Published(
        tokens_per_second_per_gpu=326, model_tflops_per_gpu=822, container="26.06", source=ARCHIVE
    )
)
def llama31_405b_pretrain_1024gpu_h100_fp8cs_config() -> ConfigContainer:
    """Llama 3.1 405B pretrain: 1024× H100, FP8 current scaling, TP=8 PP=8 CP=2."""
    return _405b("fp8cs", "fp8_h100_h16384_tp8_cp2_mbs1_seqlen8192")


def llama31_405b_pretrain_512gpu_h100_bf16_config() -> ConfigContainer:
    """Llama 3.1 405B pretrain: 512× H100, BF16, TP=8 PP=8 CP=2."""
    return tuning.resized(llama31_405b_pretrain_1024gpu_h100_bf16_config(), 512, global_batch=768)


def llama31_405b_pretrain_512gpu_h100_fp8cs_config() -> ConfigContainer:
    """Llama 3.1 405B pretrain: 512× H100, FP8 current scaling, TP=8 PP=8 CP=2."""
    return tuning.resized(llama31_405b_pretrain_1024gpu_h100_fp8cs_config(), 512, global_batch=768)


def _405b(precision: str, overlap_preset: str) -> ConfigContainer:
    cfg = common.pretrain(llama31_405b(), 1024, "h100", precision)
    tuning.set_layout(cfg, tp=8, pp=8, vp=8, cp=2, global_batch=1536)
    tuning.count_ends_as_layers(cfg)
    common.overlap_tp(cfg, overlap_preset)
    common.widen_p2p_chunks(cfg)
    return cfg
