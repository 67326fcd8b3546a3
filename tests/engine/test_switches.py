"""What the records of switches and releases say of the engine's source is there."""

import re
from pathlib import Path

import megatron.core
import pytest

from engine_facts import RELEASE, bridge_defaults
from perf_recipes import registry
from perf_recipes_megatron import to_bridge
from perf_recipes_preflight import RELEASES, for_engine, for_task, for_training
from reference import edited
from switch_cover import GPU_ONLY

SOURCE = Path(megatron.core.__file__).parent.parent


@pytest.mark.skipif(RELEASE != "0.8", reason="the places are those of the newest release")
@pytest.mark.parametrize("switch", GPU_ONLY)
def test_a_switch_that_needs_a_gpu_has_its_place_in_the_source(switch):
    file, name = GPU_ONLY[switch].split(": ")
    assert name in (SOURCE / file).read_text()


def test_every_setting_that_no_code_reads_is_known_to_be_ignored():
    read = set()
    for path in SOURCE.rglob("*.py"):
        if not re.search(r"recipes/|/inference/|training/arguments", str(path)):
            text = path.read_text()
            read.update(
                re.findall(r"\.(\w+)\b(?!\s*=[^=])", text), re.findall(r"[\"'](\w+)[\"']", text)
            )
    unread = {f"{section}.{name}" for section, names in bridge_defaults().items() for name in names if name not in read}  # fmt: skip
    # These are read by a prefix or in a loop over all fields, or serve only inference.
    indirect = r"optimizer\.(adaptive_muon|muon|soap)_|mixed_precision\.|.*_inference$|.*checkpoint_metadata$"
    assert {key for key in unread if not re.match(indirect, key)} <= set(RELEASES[RELEASE].ignores)


def test_nccl_ep_is_told_how_long_a_pack_is():
    recipe = registry.get("qwen3_30b_a3b_pretrain_8gpu_gb300_bf16")
    real = for_engine(for_training(for_task(recipe, "sft"), "/data"), RELEASE)
    model = to_bridge(real).model
    assert model.moe_flex_dispatcher_backend != "ncclep" or model.max_seq_length_per_sample == 4096


@pytest.mark.parametrize("changes", [{}, {"+model.num_moe_experts": None}])
def test_no_default_of_transformers_adds_experts(changes):
    model = to_bridge(edited("nemotronh_56b_pretrain_64gpu_h100_fp8cs", changes)).model
    assert model.num_moe_experts is None
    assert model.moe_shared_expert_intermediate_size is None
