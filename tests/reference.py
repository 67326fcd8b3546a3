"""The figures that tests hold the product against. data/README.md gives their sources."""

import json
from pathlib import Path

from perf_recipes import registry
from perf_recipes_preflight import check

ROOT = Path(__file__).resolve().parent.parent
DATA = ROOT / "tests/data"
VERSION = (ROOT / "VERSION").read_text().strip()


def read_rows(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


RECIPES = {row["name"]: row for row in read_rows(DATA / "recipes.jsonl")}
VERDICTS = read_rows(DATA / "verdicts.jsonl")
MODELS = {row["model"]: row["values"] for row in read_rows(DATA / "models.jsonl")}
# What Transformers saves of Qwen3.5 when it is loaded as a language model.
MODELS |= {
    f"{model} (text)": MODELS[model]["text_config"] | {"architectures": [name], "model_type": f"{MODELS[model]['model_type']}_text", "tie_word_embeddings": False}
    for model, name in [("Qwen/Qwen3.5-27B", "Qwen3_5ForCausalLM"), ("Qwen/Qwen3.5-35B-A3B", "Qwen3_5MoeForCausalLM")]
}  # fmt: skip
PUBLISHED = {row.pop("name"): row for row in read_rows(DATA / "published.jsonl")}
PARAMETERS = json.loads((DATA / "parameters.json").read_text())

LLAMA_8B = "llama3_8b_pretrain_8gpu_h100_bf16"
LLAMA_70B = "llama3_70b_pretrain_64gpu_h100_fp8cs"
LORA = "llama3_70b_lora_8gpu_h100_fp8cs"
SFT = "llama3_70b_sft_32gpu_h100_fp8cs"
QWEN_30B = "qwen3_30b_a3b_pretrain_16gpu_h100_bf16"
QWEN_235B = "qwen3_235b_a22b_pretrain_256gpu_h100_fp8cs"
QWEN35 = "qwen35_vl_35b_a3b_pretrain_16gpu_h100_bf16"
DEEPSEEK = "deepseek_v3_pretrain_1024gpu_h100_bf16"
KIMI = "kimi_k2_pretrain_256gpu_gb300_fp8mx"
GPT_OSS = "gpt_oss_120b_pretrain_64gpu_h100_bf16"
NANO = "nemotron_3_nano_pretrain_16gpu_h100_bf16"
SUPER_B300 = "nemotron_3_super_pretrain_64gpu_b300_fp8mx"

TP = "model.tensor_model_parallel_size"
PP = "model.pipeline_model_parallel_size"
VP = "model.virtual_pipeline_model_parallel_size"
CP = "model.context_parallel_size"
EP = "model.expert_model_parallel_size"
ETP = "model.expert_tensor_parallel_size"
GBS = "train.global_batch_size"
MBS = "train.micro_batch_size"
GPUS = "cluster.num_gpus"
CHUNKS = "model.pipeline_model_parallel_layout"


def edited(recipe, changes):
    config = registry.get(recipe)
    config.update(changes)
    return config


def trained_parameters(model_id):
    """DeepSeek's files repeat the embedding and the head for the prediction layer."""
    repeated = 2 * 129_280 * 7168 if model_id == "deepseek-ai/DeepSeek-V3" else 0
    return sum(PARAMETERS[model_id].values()) - repeated


def new_codes(config, name):
    """Its problems, without the warnings that the recipe of this name already has."""
    own = {problem.code for problem in check(registry.get(name)) if not problem.is_error}
    return {problem.code for problem in check(config)} - own


def recipes_of(family):
    return sorted(name for name, row in RECIPES.items() if row["family"] == family)


def one_recipe_per_model():
    """For H100, where the model has one."""
    recipes = [r for r in (*registry.find(), *registry.find(gpu="h100")) if not r.parts.variant]
    return list({recipe.parts.model: recipe.name for recipe in recipes}.values())
