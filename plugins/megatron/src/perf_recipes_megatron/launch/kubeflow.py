"""The manifests for Kubeflow Trainer: a TrainJob, and a ConfigMap that carries the job's files."""

import re
from typing import Any

import yaml

from perf_recipes import RecipeError
from perf_recipes_megatron.launch.job import Job
from perf_recipes_megatron.launch.mounts import parse_mount
from perf_recipes_megatron.launch.quoting import kubernetes

_JOB_MOUNT = "/perf-recipes"
_LABEL = re.compile(r"[a-z]([-a-z0-9]{0,61}[a-z0-9])?")
# Kubernetes allows 63, but the pods' host names add a suffix such as -node-0-1234.
_LONGEST_DEFAULT_NAME = 50
_RESERVED = (
    "PET_NNODES",
    "PET_NPROC_PER_NODE",
    "PET_NODE_RANK",
    "PET_MASTER_ADDR",
    "PET_MASTER_PORT",
)


def kubeflow_files(job: Job) -> dict[str, str]:
    site = job.site
    if not site.container:
        raise RecipeError("Kubeflow needs --container: a NeMo image with Megatron Bridge")
    if reserved := [name for name in (*job.environment, *site.pass_env) if name in _RESERVED]:
        raise RecipeError(f"{reserved[0]} is set by Kubeflow's controller, which refuses it here")
    name = _name(job)
    metadata = {"name": name} | ({"namespace": site.namespace} if site.namespace else {})
    files = {
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": metadata,
        "data": job.shared_files(),
    }
    train_job = {
        "apiVersion": "trainer.kubeflow.org/v1alpha1",
        "kind": "TrainJob",
        "metadata": metadata,
        "spec": {
            "runtimeRef": {"name": site.runtime},
            "trainer": _trainer(job),
            "runtimePatches": [_volume_patch(job, name)],
        },
    }
    return {"configmap.yaml": _dump(files), "trainjob.yaml": _dump(train_job)}


def _name(job: Job) -> str:
    default = re.sub("[^a-z0-9]+", "-", job.name.lower()).lstrip("-0123456789")
    name = job.site.job_name or default[:_LONGEST_DEFAULT_NAME].rstrip("-")
    if not _LABEL.fullmatch(name):
        raise RecipeError(
            f"--job-name {name!r}: Kubernetes takes up to 63 lower-case letters, digits and "
            "hyphens, starting with a letter"
        )
    return name


def _trainer(job: Job) -> dict[str, Any]:
    variables: list[dict[str, Any]] = [
        {"name": name, "value": kubernetes(value)} for name, value in job.environment.items()
    ]
    for name in job.passed_variables:
        secret = {"name": job.site.secret, "key": name, "optional": name not in job.site.pass_env}
        variables.append({"name": name, "valueFrom": {"secretKeyRef": secret}})
    return {
        "image": job.site.container,
        "numNodes": job.config.cluster.num_nodes,
        "numProcPerNode": job.gpus_per_node,
        "resourcesPerNode": {"limits": {"nvidia.com/gpu": job.gpus_per_node}},
        "command": ["torchrun", f"{_JOB_MOUNT}/train.py"],
        "args": ["--keep-env"],
        "env": variables,
    }


def _volume_patch(job: Job, config_map: str) -> dict[str, Any]:
    volumes: list[dict[str, Any]] = [
        {"name": "job-files", "configMap": {"name": config_map}},
        # NCCL and the data loaders need more shared memory than a pod has by default.
        {"name": "shared-memory", "emptyDir": {"medium": "Memory"}},
    ]
    mounts: list[dict[str, Any]] = [
        {"name": "job-files", "mountPath": _JOB_MOUNT},
        {"name": "shared-memory", "mountPath": "/dev/shm"},
    ]
    for index, (source, target, is_read_only) in enumerate(map(parse_mount, job.site.mounts)):
        claim = {"persistentVolumeClaim": {"claimName": source}}
        storage = {"hostPath": {"path": source}} if source.startswith("/") else claim
        volumes.append({"name": f"mount-{index}", **storage})
        mounts.append({"name": f"mount-{index}", "mountPath": target, "readOnly": is_read_only})
    pod = {"volumes": volumes, "containers": [{"name": "node", "volumeMounts": mounts}]}
    node_job = {"name": "node", "template": {"spec": {"template": {"spec": pod}}}}
    return {
        "manager": "perf-recipes/launch",
        "trainingRuntimeSpec": {"template": {"spec": {"replicatedJobs": [node_job]}}},
    }


class _Dumper(yaml.SafeDumper):
    def represent_text(self, text: str) -> yaml.ScalarNode:
        # Kubernetes reads YAML with Go, which takes y, n and 1e3 for other types than PyYAML does.
        is_plain = re.fullmatch(r"[A-Za-z/][\w./-]+", text)
        style = "|" if "\n" in text else None if is_plain else '"'
        return self.represent_scalar("tag:yaml.org,2002:str", text, style)


_Dumper.add_representer(str, _Dumper.represent_text)


def _dump(manifest: dict[str, Any]) -> str:
    return yaml.dump(manifest, Dumper=_Dumper, sort_keys=False, width=1000)
