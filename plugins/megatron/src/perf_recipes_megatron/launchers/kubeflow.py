"""The launcher for Kubeflow Trainer: a TrainJob, and a ConfigMap that carries the job's files."""

import re
from collections.abc import Iterator
from typing import Any

import yaml

from perf_recipes import RecipeError, hookimpl
from perf_recipes_megatron.hookspecs import Launcher, ProfileKey
from perf_recipes_megatron.in_job.job_host import NODE_NAME_VARIABLE
from perf_recipes_megatron.launchers import apptainer, compute_domain
from perf_recipes_megatron.launching.job import Job

_JOB_MOUNT = "/perf-recipes"
_LABEL = re.compile(r"[a-z]([-a-z0-9]*[a-z0-9])?")
# Of Kubernetes' 63, JobSet needs 14 for a pod's suffix, and more for the digits of its index.
_LONGEST_NAME = 49
_MOST_CONFIG_MAP_BYTES = 2**20
_GPU_RESOURCE = "nvidia.com/gpu"
_QUANTITY = re.compile(r"\d+(\.\d+)?(m|[kMGTPE]|[KMGTPE]i)?", re.ASCII)
_SECONDS_TO_SAVE = 900
_DEFAULT_RUNTIME = "torch-distributed"

_KEYS = (
    ProfileKey("runtime", "Use this training runtime.", default=_DEFAULT_RUNTIME, metavar="NAME"),
    ProfileKey("namespace", "Create the job in this Kubernetes namespace.", metavar="NAME"),
    ProfileKey(
        "secret",
        "Take HF_TOKEN and the variables of --pass-env from this Kubernetes secret.",
        default="perf-recipes-tokens",
        metavar="NAME",
    ),
    ProfileKey(
        "resources",
        "Ask for a resource for each pod, as in vpc.amazonaws.com/efa=32.",
        dict[str, str],
        flag="--resource",
        metavar="NAME=N",
    ),
    ProfileKey(
        "security_context", "Set the training container's security context.", dict[str, Any]
    ),
    ProfileKey(
        "pull_secrets",
        "Pull the image with this Kubernetes secret.",
        list[str],
        flag="--pull-secret",
        metavar="NAME",
    ),
    ProfileKey(
        "compute_domain",
        "Ask NVIDIA's DRA driver for NVLink between nodes, in a training runtime of the job's own.",
        bool,
    ),
)


@hookimpl
def perf_recipes_launchers() -> list[Launcher]:
    kubeflow = Launcher(
        name="kubeflow",
        title="Kubeflow",
        files=_files,
        file_names=["trainjob.yaml", "configmap.yaml"],
        # A plain apply copies the ConfigMap into an annotation, which holds only 256 KiB.
        start_command="kubectl apply --server-side -f configmap.yaml -f trainjob.yaml",
        export_command=(  # A TrainJob cannot be changed once it exists.
            "add --export to the args in trainjob.yaml, then run "
            "`kubectl delete -f trainjob.yaml && kubectl apply -f trainjob.yaml`"
        ),
        keys=_KEYS,
        notices=_notices,
        starts_container=True,
        runs_in_folder=False,
        uses_shell=False,
        reserved_variables=["MASTER_*"],
    )
    return [kubeflow]


def _notices(job: Job) -> Iterator[str]:
    asks_for_devices = any("/" in name for name in job.site["resources"])
    if job.num_nodes > 1 and not asks_for_devices:
        yield (
            "The pods ask only for GPUs, so they may get no fast network. Name its devices, as in "
            "--resource vpc.amazonaws.com/efa=32 or --resource rdma/hca_shared_devices_a=1."
        )
    if _has_nvlink_between_nodes(job) and not job.site["compute_domain"]:
        yield (
            "warning: under NVIDIA's DRA driver, pods have NVLink between nodes only in a "
            "ComputeDomain. Give --compute-domain, unless your --runtime claims one."
        )


def _has_nvlink_between_nodes(job: Job) -> bool:
    return job.num_nodes > 1 and job.config.cluster.hardware.has_multi_node_nvlink


def _files(job: Job) -> dict[str, str]:
    site = job.site
    if not site.container:
        raise RecipeError("Kubeflow needs --container: a NeMo image with Megatron Bridge")
    if apptainer.is_sif(site.container):
        raise RecipeError(
            "Kubernetes cannot run a .sif file: give --container an image in a registry, or use "
            "the Slurm launcher, which runs it with Apptainer"
        )
    for resource, amount in site["resources"].items():
        if resource == _GPU_RESOURCE:
            raise RecipeError(f"{resource} follows the config: use --gpus and --gpus-per-node")
        if not (resource and _QUANTITY.fullmatch(amount)):
            raise RecipeError(
                f"--resource {resource}={amount}: write a quantity, such as 4 or 64Gi"
            )
    name = _name(job)
    metadata = {"name": name}
    if site["namespace"]:
        metadata["namespace"] = site["namespace"]
    config_map: dict[str, Any] = {
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": metadata,
        "data": _shared_files(job),
    }
    trainer, runtime, prerequisites = _trainer(job), {"name": site["runtime"]}, [config_map]
    if site["compute_domain"] and _has_nvlink_between_nodes(job):
        if site["runtime"] != _DEFAULT_RUNTIME:
            raise RecipeError("--compute-domain brings its own runtime, so it takes no --runtime")
        runtime = {"name": name, "kind": "TrainingRuntime"}
        # The TrainJob's resources would replace the runtime's, and its claim with them.
        prerequisites += compute_domain.manifests(metadata, job, trainer.pop("resourcesPerNode"))
    train_job = {
        "apiVersion": "trainer.kubeflow.org/v1alpha1",
        "kind": "TrainJob",
        "metadata": metadata,
        "spec": {
            "runtimeRef": runtime,
            "trainer": trainer,
            "runtimePatches": [_pod_patch(job, name)],
        },
    }
    return {
        "configmap.yaml": "---\n".join(map(_dump, prerequisites)),
        "trainjob.yaml": _dump(train_job),
    }


def _shared_files(job: Job) -> dict[str, str]:
    files = job.shared_files()
    if (size := sum(len(text.encode()) for text in files.values())) > _MOST_CONFIG_MAP_BYTES:
        raise RecipeError(
            f"the job's files have {size:,} bytes, and a ConfigMap holds "
            f"{_MOST_CONFIG_MAP_BYTES:,}. Shorten the config's lists, such as that of its data"
        )
    return files


def _name(job: Job) -> str:
    longest = _LONGEST_NAME - len(str(job.num_nodes - 1))
    if (given := job.site.job_name) and not (_LABEL.fullmatch(given) and len(given) <= longest):
        raise RecipeError(
            f"--job-name {given!r}: for this job Kubeflow takes up to {longest} lower-case "
            "letters, digits and hyphens, starting with a letter"
        )
    if given and not job.rehearses:
        return given
    label = re.sub("[^a-z0-9]+", "-", job.name.lower())
    from_first_letter = label.lstrip("-0123456789")
    return from_first_letter[:longest].rstrip("-")


def _trainer(job: Job) -> dict[str, Any]:
    variables: list[dict[str, Any]] = [
        {"name": name, "value": _literal(value)}
        for name, value in (job.environment | job.homes).items()
    ]
    python = job.site.python
    torchrun = (
        ["torchrun"] if python == "python" else [_literal(python), "-m", "torch.distributed.run"]
    )
    if job.config.checkpoint.save and "TORCH_ELASTIC_SHUTDOWN_TIMEOUT" not in job.environment:
        variables.append({"name": "TORCH_ELASTIC_SHUTDOWN_TIMEOUT", "value": str(_SECONDS_TO_SAVE)})
    node_name = {"fieldRef": {"fieldPath": "spec.nodeName"}}
    variables.append({"name": NODE_NAME_VARIABLE, "valueFrom": node_name})
    for name in job.passed_variables:
        secret = {
            "name": job.site["secret"],
            "key": name,
            "optional": name not in job.site.pass_env,
        }
        variables.append({"name": name, "valueFrom": {"secretKeyRef": secret}})
    return {
        "image": job.site.container,
        "numNodes": job.num_nodes,
        "numProcPerNode": job.gpus_per_node,
        "resourcesPerNode": {"limits": {_GPU_RESOURCE: job.gpus_per_node, **job.site["resources"]}},
        "command": [*torchrun, f"{_JOB_MOUNT}/train.py"],
        "args": ["--keep-env"],
        "env": variables,
    }


def _pod_patch(job: Job, config_map: str) -> dict[str, Any]:
    volumes: list[dict[str, Any]] = [
        {"name": "job-files", "configMap": {"name": config_map}},
        # NCCL and the data loaders need more shared memory than a pod has by default.
        {"name": "shared-memory", "emptyDir": {"medium": "Memory"}},
    ]
    mounts: list[dict[str, Any]] = [
        {"name": "job-files", "mountPath": _JOB_MOUNT},
        {"name": "shared-memory", "mountPath": "/dev/shm"},
    ]
    for index, (source, target, is_read_only) in enumerate(job.mounts):
        claim = {"persistentVolumeClaim": {"claimName": source}}
        storage = {"hostPath": {"path": source}} if source.startswith("/") else claim
        volumes.append({"name": f"mount-{index}", **storage})
        mounts.append({"name": f"mount-{index}", "mountPath": target, "readOnly": is_read_only})
    container: dict[str, Any] = {"name": "node", "volumeMounts": mounts}
    if job.site["security_context"]:
        container["securityContext"] = job.site["security_context"]
    pod: dict[str, Any] = {"volumes": volumes, "containers": [container]}
    if job.site["pull_secrets"]:
        pod["imagePullSecrets"] = [{"name": name} for name in job.site["pull_secrets"]]
    if job.config.checkpoint.save:  # On SIGTERM the ranks save first.
        pod["terminationGracePeriodSeconds"] = _SECONDS_TO_SAVE
    node_job = {"name": "node", "template": {"spec": {"template": {"spec": pod}}}}
    return {
        "manager": "perf-recipes/launch",
        "trainingRuntimeSpec": {"template": {"spec": {"replicatedJobs": [node_job]}}},
    }


def _literal(text: str) -> str:
    """Kubernetes expands $(NAME) in commands and variables, and reads $$ as $."""
    return text.replace("$", "$$")


class _Dumper(yaml.SafeDumper):
    def represent_text(self, text: str) -> yaml.ScalarNode:
        # Kubernetes reads YAML with Go, which takes y, n and 1e3 for other types than PyYAML does.
        if "\n" in text:
            style = "|"
        elif re.fullmatch(r"[A-Za-z/][\w./-]+", text):
            style = None
        else:
            style = '"'
        return self.represent_scalar("tag:yaml.org,2002:str", text, style)


_Dumper.add_representer(str, _Dumper.represent_text)


def _dump(manifest: dict[str, Any]) -> str:
    return yaml.dump(manifest, Dumper=_Dumper, sort_keys=False, width=1000)
