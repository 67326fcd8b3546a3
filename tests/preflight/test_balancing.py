"""Real pretraining balances its experts, whatever Bridge builds."""

import pytest

from perf_recipes import registry
from perf_recipes_preflight import check, for_task, for_training
from tiny_models import TINY_MODELS

RATE = "model.moe_router_bias_update_rate"
LOSS = {"model.moe_router_load_balancing_type": "aux_loss", "model.moe_aux_loss_coeff": 0.001}
# In Bridge's models/, only these two have neither a balancing loss nor a bias that moves.
ADDED = {"glm_moe_dsa": {RATE: 0.001}, "gpt_oss": LOSS}


def pretraining(name, **overrides):
    config = registry.from_hf(TINY_MODELS[name])
    return for_training(config, "/corpus", tokenizer="/tokenizer", overrides=overrides)


def codes(config):
    return {problem.code for problem in check(config)}


@pytest.mark.parametrize("name", TINY_MODELS)
def test_an_architecture_gets_balancing_only_if_bridge_gives_it_none(name):
    config = pretraining(name)
    added = {key: value for key, value in config.passthrough.items() if key in (RATE, *LOSS)}
    assert added == ADDED.get(name, {})
    assert "experts-unbalanced" not in codes(config)


def test_what_was_added_counts_as_judged():
    assert "passed-through" not in codes(pretraining("glm_moe_dsa"))


def test_the_users_own_rate_stays_with_a_warning():
    config = pretraining("glm_moe_dsa", **{f"+{RATE}": 0})
    assert config.passthrough[RATE] == 0
    assert "experts-unbalanced" in codes(config)


@pytest.mark.parametrize("name", ADDED)
def test_fine_tuning_the_pretrained_run_leaves_its_router_alone(name):
    assert for_task(pretraining(name), "sft").passthrough.keys().isdisjoint(ADDED[name])


def test_the_command_says_that_it_adds_balancing(cli):
    said = cli("check", "gpt_oss_120b_pretrain_64gpu_h100_bf16", "--data", "/corpus").stderr
    assert "balancing loss 0.001" in " ".join(said.split())


def test_the_users_own_weight_gets_the_loss_that_it_weighs():
    config = pretraining("gpt_oss", **{"+model.moe_aux_loss_coeff": 0.01})
    assert {key: config.passthrough[key] for key in LOSS} == LOSS | {
        "model.moe_aux_loss_coeff": 0.01
    }
    assert "experts-unbalanced" not in codes(config)


@pytest.mark.parametrize(("key", "off"), list(zip(LOSS, ["none", 0], strict=True)))
def test_balancing_that_the_user_turns_off_stays_off(key, off):
    config = pretraining("gpt_oss", **{f"+{key}": off})
    assert {name: config.passthrough[name] for name in LOSS if name in config.passthrough} == {
        key: off
    }
    assert "experts-unbalanced" in codes(config)
