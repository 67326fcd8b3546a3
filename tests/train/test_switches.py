"""With its speed switches on, every recipe gives the loss and gradient that it gives with none."""

import json

import pytest

from perf_recipes import save, tuning
from perf_recipes_preflight import as_settings, balanced_split, check, set_steps, turn_off
from reference import EP, ETP
from switch_cover import SWITCHES, Case, cover, shrunk

STEPS = 5  # Graphs are captured at the fourth.
# BF16's rounding differs with the order of sums, and now and then sends a token to another expert.
LOSS, GRADIENT = {"abs": 0.04}, {"rel": 0.04}
_UNFUSED = dict.fromkeys(("model.apply_rope_fusion", "model.bias_activation_fusion"), False)


def on_tiny_inputs(config, case, models, data):
    """The same weights, data, rates and seed for every case of a model and task."""
    folder, dataset, is_real = models / case.tiny_name, config.dataset, case.task != "benchmark"
    tuning.use_hf_tokenizer(config, str(folder))
    if config.model.has_vision:
        config.model.hf_config |= {
            key: value
            for key, value in json.loads((folder / "config.json").read_text()).items()
            if key.endswith("_token_id")
        }
        dataset.hf_processor_path = str(folder)
    if config.task != "pretrain":  # A benchmark's SQuAD is on the Hub.
        dataset.dataset_name = dataset.hf_validation_proportion = None
        dataset.dataset_root = str(
            data / ("few_images" if config.model.has_vision else "chats.jsonl")
        )
        config.checkpoint.pretrained_checkpoint = str(folder)
        # With these rows and weights it is a real run, which `check` lets force no balance.
        config.model.moe_router_force_load_balancing = False
    elif is_real:
        name = "few_images/training.jsonl" if config.model.has_vision else "corpus"
        dataset.data_path = [str(data / name)]
    set_steps(config, STEPS)
    config.update({"optimizer.lr": 5e-5, "optimizer.min_lr": 0, "optimizer.weight_decay": 0.1})
    config.update({"scheduler.lr_decay_style": "constant", "scheduler.lr_warmup_iters": 0})
    config.update({"scheduler.lr_warmup_fraction": None, "train.fit_batch_to_data": None})
    config.update({"validation.eval_iters": int(is_real), "dataset.num_workers": 0})
    config.dataset.persistent_workers = False
    return config


def without_switches(config):
    """Forced balance stays, since it changes the model and not only its speed."""
    plain = config.copy()
    # Images are dealt out by rank, and the norm counts the experts' one adapter on each EP rank.
    keeps_layout = config.model.has_vision or (config.peft and config.model.has_experts)
    kept = {"forced balance of the experts", *["sequence parallelism"] * bool(keeps_layout)}
    for name in (name for name in SWITCHES if name not in kept):
        turn_off(plain, SWITCHES[name])
    plain.update(_UNFUSED)
    if plain.model.mhc_recompute_attn_cuda_graph_split:  # It goes with the graphs.
        plain.model.mhc_recompute_attn_cuda_graph_split = False
    tuning.overlap_data_parallel(plain, False)
    if not keeps_layout:
        tuning.set_layout(plain, global_batch=config.train.global_batch_size)
        plain.update(as_settings({"num_gpus": 1, **balanced_split(plain.model, 1, None)}))
    plain.checkpoint.save = plain.checkpoint.load = None
    plain.validation.eval_iters = 0
    return plain


@pytest.fixture
def train(launch, engines, tmp_path):
    def run(config, weights, out, *, unchecked=None):
        """`unchecked` settings go straight into the job's record, past `check`."""
        save(config, tmp_path / f"{out}.yaml")
        job = launch(f"{out}.yaml", out=out)
        record = json.loads((job / "job.json").read_text())
        # A benchmark starts from random weights, which would differ with the layout.
        for key, value in {
            "checkpoint.pretrained_checkpoint": str(weights),
            **(unchecked or {}),
        }.items():
            section, name = key.split(".")
            record["settings"][section][name] = value
        (job / "job.json").write_text(json.dumps(record))
        return engines(config.cluster.engine).record(job)

    return run


def assert_same(run, plain):
    assert len(run.losses) == STEPS
    assert run.losses == pytest.approx(plain.losses, **LOSS)
    assert run.by_step("grad norm") == pytest.approx(plain.by_step("grad norm"), **GRADIENT)


@pytest.mark.parametrize("case", cover(), ids=str)
def test_the_switches_change_neither_loss_nor_gradient(train, models, data, tmp_path, case):
    config = on_tiny_inputs(shrunk(case), case, models, data)
    # Their routers are so nearly tied that rounding decides.
    if case.tiny_name in ("qwen3_next", "glm_moe_dsa", "deepseek_v3"):
        config.model.moe_router_topk = config.model.num_moe_experts
        config.model.moe_router_group_topk = config.model.moe_router_num_groups
    weights = models / case.tiny_name
    with_weights = config.copy()
    with_weights.checkpoint.pretrained_checkpoint = with_weights.checkpoint.save = "/weights"
    if needs_megatron_weights(with_weights):
        start = without_switches(config)
        start.update({"optimizer.lr": 0, "checkpoint.save": "start", "train.train_iters": 1})
        assert train(start, weights, "start").losses
        weights = tmp_path / "start/start"
    assert_same(train(config, weights, "job"), train(without_switches(config), weights, "plain"))


EXPERTS_OVERLAP = {"comm_overlap.overlap_moe_expert_parallel_comm": True}
# Every token goes to every expert, so that no rounding can change its way, even at this rate.
STEADY = {"model.moe_router_topk": 4, "model.moe_router_group_topk": 2, EP: 1, "optimizer.lr": 3e-3}
SPLITS = {
    "ETP": {ETP: 2},
    "TP and a shared expert's overlap": {"model.moe_shared_expert_overlap": True},
}
HARMS = {
    "interleaved experts": ("qwen3_30b_a3b_pretrain_16gpu_h100_bf16", "sft", "0.6", {"model.moe_mlp_glu_interleave_size": 32}),
    "samples attend to each other": ("qwen3_30b_a3b_pretrain_16gpu_h100_bf16", "sft", "0.6", EXPERTS_OVERLAP),
    "YaRN in a graph": ("gpt_oss_120b_pretrain_64gpu_gb300_bf16", "pretrain", "0.8", {"model.cuda_graph_modules": ["attn"]}),
    "multimodal RoPE in a graph": ("qwen3_vl_30b_a3b_pretrain_8gpu_gb300_bf16", "sft", "0.6", {"model.cuda_graph_impl": "transformer_engine", "model.cuda_graph_modules": ["attn"]}),
    "packs in a graph of attention": ("llama3_70b_sft_32gpu_gb200_fp8cs", "sft", "0.8", {"model.cuda_graph_modules": ["attn"], "dataset.pad_cu_seqlens": True}),
    "packs in a graph of the router": ("qwen3_30b_a3b_pretrain_16gpu_h100_bf16", "sft", "0.8", {"model.cuda_graph_impl": "transformer_engine", "model.cuda_graph_modules": ["moe_router"]}),
    "adapters in the op fuser": ("qwen3_30b_a3b_pretrain_16gpu_h100_bf16", "lora", "0.6", {"model.use_transformer_engine_op_fuser": True}),
    "an adapter on each EP rank": ("qwen3_30b_a3b_pretrain_16gpu_h100_bf16", "lora", "0.6", {"model.gradient_accumulation_fusion": True}),
    "overlapped prediction on packs": ("deepseek_v3_pretrain_1024gpu_h100_bf16", "sft", "0.8", EXPERTS_OVERLAP),
    "delayed adapters": ("qwen3_30b_a3b_pretrain_16gpu_h100_bf16", "lora", "0.8", EXPERTS_OVERLAP | {"comm_overlap.delay_wgrad_compute": True}),
    **{
        f"adapters under {name} on {release}": ("deepseek_v3_pretrain_1024gpu_h100_bf16", "lora", release, changes)
        for release in ("0.8", "0.6")
        for name, changes in SPLITS.items()
    },
}  # fmt: skip


@pytest.mark.parametrize("harm", HARMS)
def test_what_check_refuses_really_goes_wrong(train, models, data, harm):
    *named, changes = HARMS[harm]
    config, weights = on_tiny_inputs(shrunk(case := Case(*named)), case, models, data), models / case.tiny_name  # fmt: skip
    config.validation.eval_iters = 0
    if changes in SPLITS.values():
        config.update(STEADY)
    (harmful := config.copy()).update(changes)
    assert {p.code for p in check(harmful) if p.is_error} & {"harmful-switch", "lora-split-experts"}
    good, bad = train(config, weights, "good"), train(config, weights, "bad", unchecked=changes)
    assert good.losses
    with pytest.raises(AssertionError):
        assert_same(bad, good)


@pytest.mark.parametrize("split", SPLITS)
def test_without_adapters_those_splits_are_right(train, models, data, split):
    case = Case("deepseek_v3_pretrain_1024gpu_h100_bf16", "sft", "0.8")
    config, weights = on_tiny_inputs(shrunk(case), case, models, data), models / case.tiny_name
    config.update(STEADY | {"optimizer.lr": 1e-3, "validation.eval_iters": 0})
    assert_same(
        train(config, weights, "split", unchecked=SPLITS[split]), train(config, weights, "whole")
    )


@pytest.mark.parametrize("recipe", ["qwen3_next_80b_a3b_pretrain_64gpu_b300_bf16", "nemotron_3_5_lightning_pretrain_16gpu_h100_bf16"])  # fmt: skip
def test_prediction_learns_only_the_answers_in_both_releases(train, models, data, recipe):
    def gradient_norms(case):
        config = without_switches(on_tiny_inputs(shrunk(case), case, models, data))
        config.dataset.enable_offline_packing = False
        assert config.model.mtp_num_layers
        return train(config, models / case.tiny_name, case.release).by_step("grad norm")

    older, newer = (gradient_norms(Case(recipe, "sft", release)) for release in ("0.6", "0.8"))
    assert older == pytest.approx(newer, **GRADIENT)


def needs_megatron_weights(config):
    """Whether one of its switches is known to go wrong with Hugging Face's."""
    said = " ".join(problem.message for problem in check(config))
    return "Hugging Face" in said
