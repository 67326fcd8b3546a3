"""SFT and LoRA of every architecture that a family knows, on the layout that `plan` chooses."""

import pytest

import container
import cpu_engine
from driver import start
from perf_recipes import registry
from perf_recipes_planner import estimate, plan
from perf_recipes_preflight import for_engine, for_task, for_training, with_weights
from reference import MODELS

RELEASE = container.bridge_version().rpartition(".")[0]
ONE_OF_EACH = {
    values["architectures"][0]: model_id
    for model_id, values in MODELS.items()
    if values["architectures"][0] in registry.architectures
}


IN_THE_RELEASE = [
    model_id
    for model_id in ONE_OF_EACH.values()
    if RELEASE == "0.8" or "compress_ratios" not in MODELS[model_id]
]


def test_every_architecture_is_here():
    assert ONE_OF_EACH.keys() == registry.architectures.keys() - {"MegatronForCausalLM"}


@pytest.mark.parametrize("task", ["sft", "lora"])
@pytest.mark.parametrize("model_id", IN_THE_RELEASE)
def test_both_tasks_start(model_id, task, tmp_path):
    config = for_task(for_engine(registry.from_hf(MODELS[model_id]), RELEASE), task)
    config = for_training(with_weights(config, str(tmp_path)), "/data/chat", steps=100)
    (best,) = plan(config, 256, "b300", 256, top=1).candidates
    is_narrow = config.model.hidden_size == 1152  # Gemma 3 1B.
    rates = {"sft": 2e-5, "lora": 2e-4} if is_narrow else {"sft": 5e-6, "lora": 1e-4}
    assert start(best.config).optimizer.lr == rates[task]


@pytest.mark.parametrize("model_id", IN_THE_RELEASE)
def test_lora_names_modules_of_the_model_and_has_the_estimated_size(model_id):
    whole = for_engine(registry.from_hf(MODELS[model_id]), RELEASE)
    config = for_task(whole, "lora")
    peft = start(config).peft
    adapted = {
        name: shape
        for name, shape in cpu_engine.LINEARS.items()
        if name.endswith(tuple(peft.target_modules))
    }
    assert {name.rpartition(".")[2] for name in adapted} == set(peft.target_modules)
    in_engine = sum(peft.dim * sum(shape) for shape in adapted.values())
    ours = estimate(config).parameters - estimate(whole).parameters
    assert ours == pytest.approx(in_engine, rel=1e-3)
