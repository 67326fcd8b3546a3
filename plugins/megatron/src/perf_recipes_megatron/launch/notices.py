"""What a user should know before a job goes into a queue."""

from collections.abc import Iterator
from pathlib import PurePosixPath

from perf_recipes_megatron.launch.job import Job
from perf_recipes_megatron.launch.mounts import parse_mount


def notices(job: Job, *, has_chosen_container: bool) -> Iterator[str]:
    config, site = job.config, job.site
    if job.downloads:
        can_mock = config.dataset.kind == "pretrain" and not config.dataset.is_users_own
        yield (
            f"The job will download from Hugging Face: {'; '.join(job.downloads)}. "
            "HF_TOKEN is passed on by name, for gated ones."
            + " --mock-tokenizer avoids the download."
            * can_mock
        )
    else:
        yield "The job downloads nothing from Hugging Face."
    if site.launcher == "slurm" and not has_chosen_container:
        yield (
            f"No container was given, so the nodes' own `{site.python}` must have Megatron Bridge. "
            "Pass --container with a NeMo image, or --no-container if that is what you want."
        )
    if site.launcher == "torchrun" and site.container:
        yield f"run.sh starts no container: run it inside {site.container}."
    if config.task == "sft" and not config.checkpoint.pretrained_checkpoint:
        yield "Without checkpoint.pretrained_checkpoint, this SFT starts from random weights."
    yield from _unreachable_paths(job)


def _unreachable_paths(job: Job) -> Iterator[str]:
    config, site = job.config, job.site
    is_contained = site.container and site.launcher != "torchrun"
    mounted = [parse_mount(mount).target for mount in site.mounts]
    mounted += [str(job.folder)] * (site.launcher != "kubeflow")
    paths = [*(config.dataset.data_path or ()), config.dataset.dataset_root]
    for path in filter(
        None, [*paths, config.checkpoint.pretrained_checkpoint, config.checkpoint.save]
    ):
        if path.replace(".", "", 1).isdigit():  # A blend's weight.
            continue
        if not path.startswith("/") and site.launcher != "kubeflow":
            yield f"{path} is relative, so it means {job.folder / path}."
        elif is_contained and not any(map(PurePosixPath(path).is_relative_to, mounted)):
            yield f"{path} is under no --mount, so the container will not share it."
