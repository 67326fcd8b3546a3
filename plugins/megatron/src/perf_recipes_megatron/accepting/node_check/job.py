"""The job that runs the node check, with the same launcher and container as the workloads."""

from importlib import resources
from pathlib import Path

import attrs

from perf_recipes import ConfigContainer, to_json
from perf_recipes_megatron.accepting.node_check.results import SETTINGS_FILE, Settings
from perf_recipes_megatron.launching.job import Job
from perf_recipes_megatron.launching.site import Site

EXPECTED_MINUTES = 10
LONGEST_MINUTES = 45
"""Enough for a slow start, and for every test to reach its own limit."""


@attrs.frozen(kw_only=True)
class NodeCheckJob(Job):
    """Its config only says what nodes to ask for, and its train.py is the check."""

    @property
    def settings(self) -> Settings:
        cluster = self.config.cluster
        return Settings(
            gpu=cluster.gpu,
            num_nodes=self.num_nodes,
            gpus_per_node=self.gpus_per_node,
            is_usual_node=self.gpus_per_node == cluster.hardware.gpus_per_node,
            nic_gbit_per_second=cluster.nic_gbit_per_second or cluster.hardware.nic_gbit_per_second,
            nodes=list(self.nodes),
            environment=self.environment,
        )

    def shared_files(self) -> dict[str, str]:
        sources = [
            *resources.files("perf_recipes_megatron.accepting.on_nodes").iterdir(),
            resources.files("perf_recipes_megatron.in_job") / "job_host.py",
        ]
        modules = {
            source.name: source.read_text(encoding="utf-8")
            for source in sources
            if source.name.endswith(".py") and source.name != "__init__.py"
        }
        return {SETTINGS_FILE: to_json(attrs.asdict(self.settings)), **modules}


def node_check_job(
    workload: Job, site: Site, folder: Path, num_nodes: int, nodes: list[str]
) -> NodeCheckJob:
    """It has the site's and the fabric's variables, but none that tune the workload."""
    config = ConfigContainer()
    config.cluster = workload.config.copy().cluster
    config.cluster.num_gpus = num_nodes * config.cluster.gpus_per_node
    config.env_vars.update(site.env)
    return NodeCheckJob(
        config=config,
        site=site,
        folder=folder,
        environment=config.environment(),
        warnings=[],
        nodes=nodes,
        tests_nodes=True,
    )
