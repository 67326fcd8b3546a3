import json
import os
import random

import pytest

from perf_recipes import RecipeError, Registry, load, registry, save
from random_edits import random_edit
from reference import DATA, EP, GBS, LORA, QWEN_30B, edited

SHORT = f"base: {QWEN_30B}\n"
AWKWARD = [
    "None",
    "null",
    "3e-4",
    "010",
    "true",
    "no",
    "",
    " a ",
    "a: b",
    "#x",
    "[x",
    "*E",
    "é\n\t€",
    "~",
    "${x}",
]


@pytest.fixture
def written(tmp_path):
    def write(content, name="job.yaml"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return write


@pytest.mark.parametrize("suffix", [".yaml", ".json"])
@pytest.mark.slow
def test_every_recipe_survives_a_round_trip_without_its_plugin(tmp_path, suffix):
    for name in registry.names():
        save(registry.get(name), path := tmp_path / f"job{suffix}")
        loaded = load(path, registry=Registry({}))
        assert (loaded, loaded.origin) == (registry.get(name), name)


@pytest.mark.parametrize("seed", range(60))
def test_an_edited_config_survives_a_round_trip(tmp_path, seed):
    rng = random.Random(seed)
    config = registry.get(rng.choice(registry.names()))
    config.update(random_edit(config, rng))
    config.update(
        {
            "checkpoint.save": rng.choice(AWKWARD),
            "dataset.data_path": rng.sample(AWKWARD, 3),
            "env_vars.A": rng.choice([*AWKWARD, 7, "7", 1.5, True]),
            "+model.x": rng.choice([*AWKWARD, None, 1e-9, {"a": rng.sample(AWKWARD, 3)}, [], {}]),
            "optimizer.lr": rng.random() / 10 ** rng.randint(0, 30),
        }
    )
    save(config, path := tmp_path / rng.choice(["job.yaml", "job.json"]))
    assert load(path) == config


@pytest.mark.parametrize("name", ["format_1.yaml", "format_1.json"])
def test_a_file_of_format_version_1_opens_whole(name):
    config = load(DATA / name, registry=Registry({}))
    saved = json.loads((DATA / "format_1.json").read_text())
    assert (saved.pop("format_version"), saved.pop("recipe")) == (1, config.origin)
    now = config.to_dict()
    assert {
        section: {key: now[section][key] for key in saved[section]} for section in saved
    } == saved
    assert (config.peft.dim, config.passthrough) == (16, {"model.moe_z_loss_coeff": 0.001})


def test_the_vision_fields_keep_their_place_in_a_file():
    # A log names its config by a hash of the file, so a new order would disown a job's logs.
    saved = list(json.loads((DATA / "format_1.json").read_text())["model"])
    now = list(load(DATA / "format_1.json").to_dict()["model"])
    for earlier, later in [
        ("mtp_loss_scaling_factor", "vision_num_layers"),
        ("freeze_vision_model", "tensor_model_parallel_size"),
        ("cuda_graph_modules", "vision_cuda_graph_impl"),
        ("max_vision_cuda_graph_seq_length", "transformer_impl"),
    ]:
        assert saved.index(earlier) < saved.index(later)
        assert now.index(earlier) < now.index(later)


@pytest.mark.parametrize(
    "content",
    [
        f"{SHORT}model:\n  expert_model_parallel_size: 8\noptimizer:\n  lr: 1e-3\ncluster: {{gpu: H200}}",
        f"{SHORT}{EP}: 8\noptimizer.lr: 0.001 # peak\ncluster.gpu: 'h200'\ntrain:\n# nothing yet\n",
        f"\ufeff---\r\n{SHORT}{EP}: 8\r\noptimizer.lr: 1E-3\r\ncluster.gpu: h200\r\n...\r\n".encode(),
        f"{SHORT}{EP}: 8\noptimizer.lr: .001\ncluster.gpu: h200\n".encode("utf-16"),
        f"<<: {{base: {QWEN_30B}_config}}\n{EP}: &n 8\ndataset.num_workers: *n\noptimizer.lr: 1e-3\ncluster.gpu: h200",
    ],
)
def test_a_short_file_reads_the_same_however_it_is_typed(written, content):
    assert load(written(content)) == edited(
        QWEN_30B, {EP: 8, "optimizer.lr": 1e-3, "cluster.gpu": "h200"}
    )


def test_json_may_have_a_byte_order_mark_and_a_point_in_a_count(written):
    content = json.dumps({"base": LORA, "peft": {"alpha": 8.0}}).encode("utf-8-sig")
    assert load(written(content, "job.JSON")) == edited(LORA, {"peft.alpha": 8})


def test_pass_through_has_three_spellings_in_a_file(written):
    content = f"{SHORT}+model.a: 1\nmodel: {{+b: None}}\npassthrough:\n  ddp.c: [x]\n"
    assert load(written(content)).passthrough == {"model.a": 1, "model.b": None, "ddp.c": ["x"]}


ALIAS_BOMB = "a0: &a0 [x, x]\n" + "".join(
    f"a{i + 1}: &a{i + 1} [*a{i}, *a{i}, *a{i}]\n" for i in range(30)
)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("job.yaml", f"{SHORT}{GBS}: 8\n{GBS}: 8", f"duplicate key {GBS}"),
        ("job.json", '{"base": "a", "base": "b"}', "duplicate key base"),
        ("job.yaml", f"{SHORT}{GBS}: 8\ntrain: {{global_batch_size: 16}}", "are one setting"),
        ("job.yaml", f"{SHORT}train: {{batch_size: 8}}", "unknown setting train.batch_size"),
        ("job.yaml", f"{SHORT}trian:\n", "unknown setting trian"),
        ("job.yaml", f"{SHORT}{GBS}: many", f"{GBS} must be a whole number"),
        ("job.yaml", f"{SHORT}format_version: 2", "version 2 is newer"),
        ("job.yaml", "base: nothing", "no recipe 'nothing'"),
        ("job.yaml", f"{GBS}: 8", "needs `base: <recipe>`"),
        ("job.yaml", "# empty", "it is empty"),
        ("job.yaml", "- a", "expected a mapping"),
        ("job.yaml", "a: [", "not valid YAML"),
        ("job.yaml", b"base: \xff", "not valid YAML"),
        ("job.json", "{,}", "not valid JSON"),
        ("job.yaml", f"{SHORT}---\n{SHORT}", "2 YAML documents"),
        ("job.yaml", "base: !!python/object/apply:os.getcwd []", "is refused"),
        ("job.yaml", "a: &a [*a]", "names no anchor"),
        ("job.yaml", ALIAS_BOMB, "more than 50,000 values"),
        ("job.yaml", "a: " + "[" * 32 + "]" * 32, "deeper than 32"),
        ("job.yaml", "a: " + "[" * 100_000, "nesting"),
        ("job.json", "[" * 100_000, "deeper than 32"),
        ("job.json", "[" * 33 + "]" * 33, "deeper than 32"),
        ("job.yaml", SHORT + "#" * 2**20, "above 1 MiB"),
        (
            "job.yaml",
            f"{SHORT}model.pipeline_model_parallel_layout: E(t|)*99999999L",
            "at most 10,000",
        ),
    ],
    ids=lambda value: str(value)[-25:],
)
def test_a_bad_file_is_refused_with_its_name_and_the_cause(written, name, content, cause):
    with pytest.raises(RecipeError) as caught:
        load(written(content, name))
    assert name in str(caught.value)
    assert cause in str(caught.value)


def test_a_failed_save_keeps_the_old_file(written, monkeypatch):
    path = written("old")

    def disk_full(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", disk_full)
    with pytest.raises(RecipeError, match="No space left"):
        save(registry.get(QWEN_30B), path)
    assert [(p.name, p.read_text()) for p in path.parent.iterdir()] == [("job.yaml", "old")]


def test_a_config_that_would_not_open_again_is_not_saved(tmp_path):
    config = registry.get(QWEN_30B)
    config.model.cuda_graph_modules.append("everything")
    with pytest.raises(RecipeError, match="cuda_graph_modules"):
        save(config, tmp_path / "job.yaml")


def test_a_config_with_too_many_values_to_open_is_not_saved(tmp_path):
    config = registry.get("llama3_8b_pretrain_8gpu_h100_bf16")
    config.dataset.data_path = ["a"] * 50_000
    with pytest.raises(RecipeError, match="would not open again: more than 50,000 values"):
        save(config, tmp_path / "job.yaml")
    assert not (tmp_path / "job.yaml").exists()
