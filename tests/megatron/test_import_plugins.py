"""What other people's plugins can and cannot do to an import."""

import importlib.metadata

import attrs
import pytest

from importing import MIXTRAL, imported
from perf_recipes import Architecture, LayerKind, Registry, hookimpl, registry
from perf_recipes.plugins import using
from perf_recipes_megatron.translate.flags import export
from perf_recipes_megatron.translate.importing import building, models
from reference import DEEPSEEK, LLAMA_8B, QWEN_30B

LIKE_LLAMA = Architecture("AcmeForCausalLM", "acme_dense", kinds=("attention", "mlp"))
LIKE_QWEN = Architecture(
    "AcmeMoeForCausalLM", "acme", kinds=("attention", "experts"), implies={"qk_layernorm": True}
)
MIXTRALS = Architecture("MixtralForCausalLM", "mixtral", kinds=("attention", "experts"))


@pytest.fixture
def import_with(tmp_path, monkeypatch):
    """Import a command with one more plugin, which loads before or after the installed ones."""

    def run(command, *, architectures=(), kinds=(), loads_first=False):
        class Plugin:
            @hookimpl
            def perf_recipes_architectures(self):
                return list(architectures)

            @hookimpl
            def perf_recipes_layer_kinds(self):
                return list(kinds)

        points = importlib.metadata.entry_points(group="perf_recipes")
        installed, own = {point.name: point.load() for point in points}, {"acme": Plugin()}
        extended = Registry(own | installed if loads_first else installed | own)
        for module in (building, models):
            monkeypatch.setattr(module, "registry", extended)
        (tmp_path / "run.sh").write_text(command)
        with using(extended.plugins):
            return imported(tmp_path / "run.sh", "h100")

    return run


def test_a_run_becomes_an_architecture_that_is_only_vouched_for(import_with):
    model = import_with(MIXTRAL, architectures=[MIXTRALS]).model
    assert model.hf_config["architectures"] == ["MixtralForCausalLM"]
    assert model.hf_config["rope_theta"] == 1_000_000
    assert model.num_moe_experts == 8
    assert model.not_imported == []


def test_an_architecture_that_lists_no_kinds_takes_no_run(import_with):
    model = import_with(MIXTRAL, architectures=[MIXTRALS._replace(kinds=())]).model
    assert model.hf_config["model_type"] == "megatron"


@pytest.mark.parametrize("loads_first", [True, False])
@pytest.mark.parametrize(
    ("name", "model_type"),
    [(LLAMA_8B, "llama"), (QWEN_30B, "qwen3_moe"), (DEEPSEEK, "deepseek_v3")],
)
def test_vouching_for_a_twin_changes_no_familys_import(import_with, name, model_type, loads_first):
    command = export(registry.get(name)).text
    config = import_with(command, architectures=[LIKE_LLAMA, LIKE_QWEN], loads_first=loads_first)
    assert config.model.hf_config["model_type"] == model_type
    assert config.to_dict() == import_with(command).to_dict()


class PlainBase:
    qk_clip: bool = False


class PlainSettings(PlainBase):
    qk_clip_alpha: float = 0.5


@attrs.define
class AttrsBase:
    qk_clip: bool = False


@attrs.define
class AttrsSettings(AttrsBase):
    qk_clip_alpha: float = 0.5


@pytest.mark.parametrize("settings", [PlainSettings, AttrsSettings])
def test_a_kinds_inherited_setting_becomes_its_field(import_with, settings):
    config = import_with(f"{MIXTRAL.strip()} --qk-clip", kinds=[LayerKind("clipping", settings)])
    assert config.model.layer_kinds == ["clipping"]
    assert config.model.qk_clip is True
    assert "model.qk_clip" not in config.passthrough
