"""The parts of a job's cache, weights and export that need no engine. tests/train runs them whole."""

import json

import pytest

from perf_recipes_megatron.in_job import job_caches, job_export, job_export_files, job_hf_weights


def test_a_cache_is_emptied_when_its_data_changes(tmp_path):
    data, cache = tmp_path / "rows.jsonl", tmp_path / "cache"
    data.write_text("old")
    job_caches.stamp_in(cache, [data]).touch()
    (cache / "tokens").touch()
    assert job_caches.stamp_in(cache, [data]).exists()
    assert (cache / "tokens").exists()
    data.write_text("newer")
    assert not job_caches.stamp_in(cache, [data]).exists()
    assert not (cache / "tokens").exists()


def test_an_export_stops_at_the_tokens_that_it_was_taught_and_those_that_it_had(tmp_path):
    source, export = tmp_path / "source", tmp_path / "export"
    source.mkdir()
    export.mkdir()
    (source / "generation_config.json").write_text('{"eos_token_id": [1, 2], "top_k": 5}')
    job_export_files.write_configs({"eos_token_id": 1}, str(source), [7], export)
    generation = json.loads((export / "generation_config.json").read_text())
    assert generation == {"eos_token_id": [7, 1, 2], "top_k": 5}
    assert json.loads((export / "config.json").read_text()) == {"eos_token_id": 7}


def test_an_export_of_quantized_weights_is_described_as_it_was_trained():
    source = {"quantization_config": {"quant_method": "fp8"}, "dtype": "float16"}
    settings = {"mixed_precision": {"params_dtype": "bfloat16"}, "model": {"mtp_num_layers": None}}
    assert job_export_files.trained_config(source, {}, settings) == {"dtype": "bfloat16"}


def test_only_the_same_run_may_replace_an_export(tmp_path):
    (tmp_path / ".perf-recipes-export").write_text("/checkpoints/first")
    assert not list(job_export.folder_problems(str(tmp_path), "/checkpoints/first"))
    (problem,) = job_export.folder_problems(str(tmp_path), "/checkpoints/second")
    assert "is not empty" in problem


@pytest.mark.parametrize("is_trusted", [True, False])
def test_weights_with_code_of_their_own_need_trust(tmp_path, is_trusted):
    config = {"model_type": "acme", "auto_map": {"AutoConfig": "configuration.AcmeConfig"}}
    (tmp_path / "config.json").write_text(json.dumps(config))
    needs = {
        "model_type": "llama",
        "is_trusted": is_trusted,
        "quantized": {},
        "prediction_layers": None,
        "values": {},
    }
    problems = "".join(job_hf_weights.problems(tmp_path, needs, "0.8"))
    assert ("--trust-remote-code" in problems) is not is_trusted
