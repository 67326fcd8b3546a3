"""NVLink between a Kubeflow job's nodes, under NVIDIA's DRA driver.

Each pod must claim a channel of a ComputeDomain. A TrainJob cannot add a claim to its pods, so the
job gets a runtime of its own, which is otherwise Kubeflow's plain one for PyTorch.
"""

from typing import Any

from perf_recipes_megatron.launching.job import Job

_CLAIM = "nvlink-channel"


def manifests(
    metadata: dict[str, str], job: Job, resources: dict[str, Any]
) -> list[dict[str, Any]]:
    template = f"{metadata['name']}-channel"
    domain = {
        "apiVersion": "resource.nvidia.com/v1beta1",
        "kind": "ComputeDomain",
        "metadata": metadata,
        "spec": {
            "numNodes": job.num_nodes,
            "channel": {"resourceClaimTemplate": {"name": template}},
        },
    }
    container = {
        "name": "node",
        "image": job.site.container,
        "resources": resources | {"claims": [{"name": _CLAIM}]},
    }
    pod = {
        "containers": [container],
        "resourceClaims": [{"name": _CLAIM, "resourceClaimTemplateName": template}],
    }
    node_job = {
        "metadata": {"labels": {"trainer.kubeflow.org/trainjob-ancestor-step": "trainer"}},
        "spec": {"template": {"spec": pod}},
    }
    runtime = {
        "apiVersion": "trainer.kubeflow.org/v1alpha1",
        "kind": "TrainingRuntime",
        "metadata": {**metadata, "labels": {"trainer.kubeflow.org/framework": "torch"}},
        "spec": {
            "mlPolicy": {"numNodes": job.num_nodes, "torch": {}},
            "template": {"spec": {"replicatedJobs": [{"name": "node", "template": node_job}]}},
        },
    }
    return [domain, runtime]
