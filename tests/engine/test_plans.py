"""What the planner proposes starts in the engine."""

import pytest

from driver import start
from hf_configs import HF_CONFIGS
from perf_recipes import registry
from perf_recipes_planner import plan
from reference import LORA, SFT, SUPER_B300, one_recipe_per_model


def assert_top_five_start(found):
    assert len(found.candidates) == 5, found.reason
    for candidate in found.candidates:
        assert start(candidate.config).train.global_batch_size == found.global_batch_size


@pytest.mark.parametrize("name", [*one_recipe_per_model(), LORA, SFT, SUPER_B300])
@pytest.mark.parametrize(("num_gpus", "gpu"), [(96, "b300"), (384, "gb200")])
def test_top_layouts_start_on_clusters_that_no_recipe_has(name, num_gpus, gpu):
    assert not registry.find(num_gpus=num_gpus)
    if name.startswith("deepseek_v4_pro"):  # Its weights and optimizer alone fill 96 GPUs.
        num_gpus = 384
    assert_top_five_start(plan(registry.get(name), num_gpus, gpu, top=5))


@pytest.mark.parametrize("model_id", HF_CONFIGS)
def test_top_layouts_start_for_a_users_own_config(model_id):
    assert_top_five_start(plan(registry.from_hf(HF_CONFIGS[model_id]), 384, "h200", top=5))
