"""attrs' own functions are right for every section, a plugin's fields included."""

import copy
import pickle

import attrs
import pytest

from perf_recipes import (
    Cluster,
    ConfigContainer,
    Count,
    LayerKind,
    Model,
    RecipeError,
    Registry,
    hookimpl,
    known_gpus,
    registry,
)
from perf_recipes_llama import plugin as llama
from reference import DEEPSEEK, GPT_OSS, LLAMA_8B, one_recipe_per_model


def sections_of(config):
    values = (getattr(config, field.name) for field in attrs.fields(ConfigContainer))
    return [value for value in values if attrs.has(type(value))]


@pytest.mark.parametrize("name", one_recipe_per_model())
def test_every_section_of_every_model_survives_attrs(name):
    config = registry.get(name)
    assert attrs.evolve(config) == config
    assert len(sections_of(config)) >= 16
    for section in sections_of(config):
        settings = section.to_dict()
        assert attrs.evolve(section).to_dict() == settings
        by_alias = {field.alias: field.name for field in attrs.fields(type(section))}
        assert by_alias.keys() == settings.keys()
        as_dict = attrs.asdict(section)
        assert {alias: as_dict[name] for alias, name in by_alias.items()} == settings
        assert all(field.type is not None for field in attrs.fields(type(section)))


def test_evolving_deepseek_keeps_its_latent_attention():
    model = registry.get(DEEPSEEK).model
    smaller = attrs.evolve(model, num_layers=4, q_lora_rank=768)
    assert smaller.layers[-1] == ("latent_attention", "experts")
    assert smaller.kv_lora_rank == 512
    assert smaller.q_lora_rank == 768
    assert model.q_lora_rank == 1536


def test_fields_have_their_types_and_defaults():
    assert attrs.fields(Model).seq_length.default == Model.seq_length == 4096
    assert attrs.fields(Model).sequence_parallel.type is bool
    assert attrs.fields(type(registry.get(GPT_OSS).model)).window_size.default is None
    assert "kv_lora_rank" not in attrs.fields_dict(type(registry.get(LLAMA_8B).model))


def test_evolve_checks_names_and_values():
    model = registry.get(LLAMA_8B).model
    with pytest.raises(RecipeError, match="num_layers must be a whole number"):
        attrs.evolve(model, num_layers=0)
    with pytest.raises(RecipeError, match=r"did you mean model\.num_layers"):
        attrs.evolve(model, num_layer=2)


def test_an_evolved_config_shares_nothing_with_its_parent():
    config = registry.get(DEEPSEEK)
    twin = attrs.evolve(config, origin=None)
    twin.model.kv_lora_rank = 64
    twin.model.hf_config["rope_theta"] = 1
    twin.env_vars["MINE"] = 1
    twin.passthrough["model.x"] = 1
    assert config == registry.get(DEEPSEEK)


def test_gpus_per_node_follows_the_gpu_through_evolve_unless_it_was_set():
    assert attrs.evolve(Cluster(gpu="h100"), gpu="gb200").gpus_per_node == 4
    assert attrs.evolve(Cluster(gpu="h100", gpus_per_node=8), gpu="gb200").gpus_per_node == 8


class Gate:
    gate_width: Count = 16


class Site:
    @hookimpl
    def perf_recipes_layer_kinds(self):
        return [LayerKind("gate", Gate, places=lambda model: [True])]

    @hookimpl
    def perf_recipes_gpus(self):
        return [attrs.evolve(known_gpus()["h100"], name="x100")]


def test_an_evolved_config_keeps_the_kinds_and_gpus_of_its_registry():
    config = Registry({"llama": llama, "site": Site()}).get(LLAMA_8B)
    config.update({"model.gate_width": 32, "cluster.gpu": "x100"})
    model = attrs.evolve(config.model, num_layers=2)
    twin = attrs.evolve(config, model=model, cluster=attrs.evolve(config.cluster, num_gpus=16))
    assert twin.model.layers == (("attention", "mlp", "gate"),) * 2
    assert twin.model.gate_width == 32
    assert twin.cluster.hardware.name == "x100"


def test_the_fields_of_a_kind_that_is_not_installed_survive_evolve():
    model = Model(layer_kinds=["gate"], gate_width=32)
    assert attrs.evolve(model, num_layers=2).gate_width == 32
    assert attrs.asdict(model)["gate_width"] == 32


@pytest.mark.parametrize("name", [DEEPSEEK, GPT_OSS, LLAMA_8B])
@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda c: pickle.loads(pickle.dumps(c))])
def test_a_plugins_fields_survive_copying_and_pickling(name, duplicate):
    config = registry.get(name)
    twin = duplicate(config)
    assert twin == config
    assert twin.model.layers == config.model.layers
    assert attrs.evolve(twin.model) == config.model


def test_merged_variables_are_still_checked():
    pinned = registry.get(LLAMA_8B).env_vars
    assert (pinned | {"MINE": "1"}).data["MINE"] == 1
    with pytest.raises(RecipeError, match="no name for an environment variable"):
        pinned | {"not a name": 1}
