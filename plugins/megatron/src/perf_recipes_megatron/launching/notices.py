"""What a user should know before a job goes into a queue."""

from collections.abc import Iterator

from perf_recipes_megatron.bridge import router_settings
from perf_recipes_megatron.in_job import job_corpus, job_hf_weights, job_inputs, job_weights
from perf_recipes_megatron.launching.job import Job
from perf_recipes_megatron.launching.rehearsal import untried
from perf_recipes_megatron.launching.resuming import checkpoint_notices
from perf_recipes_megatron.launching.storage import mount_under, on_this_machine
from perf_recipes_megatron.translate.hugging_face import hf_shape, weights_need
from perf_recipes_preflight import (
    NEMO_IMAGES,
    ConfigError,
    Layout,
    as_overrides,
    nemo_tag,
    nvlink_gpus,
)


def notices(job: Job) -> Iterator[str]:
    """Yield the notices. Inputs that the job would refuse raise ConfigError."""
    real = job.rehearses or job
    yield _downloads(job)
    yield from _container(job)
    yield from _launcher(real)
    yield from _nvlink(real)
    yield from _stopping(job)
    yield from checkpoint_notices(real)
    yield from _weights(real)
    _refuse_tokenizer_code(real)
    yield from _router(real)
    if job.config.logger.wandb_project:
        yield "WANDB_API_KEY is passed on by name: set it where you start the job."
    yield from _unreachable_paths(real)
    if job.rehearses:
        yield f"The rehearsal cannot try: {'; '.join(untried(job))}."


def _downloads(job: Job) -> str:
    if not job.downloads:
        return "The job downloads nothing from Hugging Face."
    dataset = job.config.dataset
    text = (
        f"The job will download from Hugging Face: {'; '.join(job.downloads)}. "
        "HF_TOKEN is passed on by name, for gated ones."
    )
    if job.site.launcher.runs_in_folder:
        text += " If the nodes have no network, run `python train.py --fetch` on a login node."
    if dataset.kind == "pretrain" and not dataset.is_users_own:
        text += " --mock-tokenizer avoids the download."
    return text


def _container(job: Job) -> Iterator[str]:
    site, engine = job.site, job.config.cluster.engine
    if site.container and not site.launcher.starts_container:
        yield f"{site.launcher.title} starts no container: start the job inside {site.container}."
    if site.mounts and not site.launcher.starts_container:
        yield f"{site.launcher.title} starts no container, so it does not use the mounts."
    tag = nemo_tag(site.container)
    if tag and NEMO_IMAGES.get(tag) != engine:
        has = (
            f"usually has Bridge {NEMO_IMAGES[tag]}" if tag in NEMO_IMAGES else "is not known here"
        )
        yield f"warning: the job is for Megatron Bridge {engine}, and NeMo {tag} {has}."


def _launcher(job: Job) -> Iterator[str]:
    site, launcher = job.site, job.site.launcher
    if launcher.notices:
        yield from launcher.notices(job) or ()
    own_keys = {key.name for key in launcher.keys}
    unused = []
    for name, value in site.launcher_values.items():
        read_limit = site.launcher_keys[name].time_limit  # A limit counts under any launcher.
        if name not in own_keys and not (read_limit and read_limit(value)):
            unused.append(name)
    if unused:
        yield f"{launcher.title} does not use these keys of another launcher: {', '.join(unused)}."


def _nvlink(job: Job) -> Iterator[str]:
    cluster, layout = job.config.cluster, Layout.of(job.config)
    if cluster.num_nodes == 1 or not cluster.hardware.has_multi_node_nvlink:
        return
    nodes = min(cluster.num_nodes, nvlink_gpus(cluster, layout) // cluster.gpus_per_node)
    keeps_nodes_together = job.site.launcher.keeps_nodes_together
    if not (keeps_nodes_together and keeps_nodes_together(job, nodes)):
        yield (
            f"warning: the checks and estimates take each {nodes} nodes in turn to share an NVLink "
            "domain, and this job does not ask for that."
        )


def _stopping(job: Job) -> Iterator[str]:
    minutes = job.running_config.train.exit_duration_in_mins
    if job.site.resubmit and not job.config.checkpoint.save:
        yield "This run saves nothing, so it is not resubmitted."
    if not (minutes and job.config.checkpoint.save) or job.rehearses:
        return
    if job.site.resubmit:
        then = "It goes back into the queue until it is done."
    elif job.site.launcher.can_resubmit:
        then = "Start it again to resume; --resubmit does that for you."
    else:
        then = "Start it again to resume."
    yield f"The job saves and stops after {minutes} minutes (train.exit_duration_in_mins). {then}"


def _weights(job: Job) -> Iterator[str]:
    """Check the weights if this machine can see them. The job checks them again as it starts."""
    config, uses_fsdp = job.config, job.config.ddp.use_megatron_fsdp
    if not (path := config.checkpoint.pretrained_checkpoint):
        if config.task == "sft":
            yield "Without --weights, this SFT starts from random weights."
        return
    if not (here := on_this_machine(path, job.site, job.folder)):
        if uses_fsdp:
            yield (
                f"warning: FSDP cannot load Hugging Face weights or Megatron's usual torch_dist "
                f"format, so {path} must hold an fsdp_dtensor checkpoint."
            )
        return
    try:
        kind = job_weights.weights_format(here)
    except (OSError, ValueError) as error:
        yield f"warning: {path} is not usable as it is now, and the job will refuse it: {error}."
        return
    if kind is None:
        yield f"warning: {path} holds no checkpoint now. Without one, the job will not start."
    if fault := job_weights.format_fault(kind, uses_fsdp=uses_fsdp):
        raise ConfigError(f"{path} {fault}")
    for fault in job_weights.shape_problems(str(here), hf_shape(config)):
        raise ConfigError(fault)
    needs = weights_need(config, is_trusted=job.trust_remote_code)
    for fault in job_hf_weights.problems(here, needs, config.cluster.engine):
        raise ConfigError(fault)
    theirs = job_hf_weights.config_in(here) or {}
    if found := job_hf_weights.rope_differences(config.model.hf_config, theirs):
        yield (
            f"warning: the weights in {path} were trained with another RoPE: {'; '.join(found)}. "
            "Unless you mean to change it, take the model from them, with --hf-config."
        )


def _refuse_tokenizer_code(job: Job) -> None:
    name = job.config.tokenizer.tokenizer_model
    if name and (here := on_this_machine(name, job.site, job.folder)):
        for fault in job_hf_weights.tokenizer_code_problems(here, is_trusted=job.trust_remote_code):
            raise ConfigError(fault)


def _router(job: Job) -> Iterator[str]:
    held = {
        f"+{key}": value
        for key, value in router_settings(job.config).items()
        if key not in job.config.passthrough
    }
    if held:
        yield f"The routers are not pushed towards balance as they are tuned: {as_overrides(held)}."


def _unreachable_paths(job: Job) -> Iterator[str]:
    config, site = job.config, job.site
    dataset, checkpoint = config.dataset, config.checkpoint
    names = filter(None, (config.tokenizer.tokenizer_model, dataset.hf_processor_path))
    paths = [
        *job_corpus.prefixes(dataset.data_path or []),
        dataset.dataset_root,
        *(name for name in names if not job_inputs.is_on_hub(name)),
        checkpoint.pretrained_checkpoint,
        checkpoint.save,
        job.export,
        config.logger.tensorboard_dir,
        site.cache_dir,
        *(job.environment.get(name) for name in ("HF_HOME", "NEMO_HOME")),
    ]
    for path in dict.fromkeys(path for path in paths if path and "://" not in path):
        if not path.startswith("/") and site.launcher.runs_in_folder:
            yield f"{path} is relative, so it means {job.folder / path}."
        elif site.is_contained and not mount_under(path, site, job.folder):
            yield f"{path} is under no --mount, so the container will not share it."
