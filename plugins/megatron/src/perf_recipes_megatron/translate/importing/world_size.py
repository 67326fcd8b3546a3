"""The number of ranks that a script starts."""

import re

_SLURM_NODES = re.compile(r"(?<!\S)(?:--nodes[= ]\s*|-N\s*)(\S+)")
_SBATCH_LINE = re.compile(r"^#SBATCH([^#\n]*)", re.MULTILINE)
_OTHER_STARTERS = frozenset(("mpirun", "mpiexec", "jsrun", "pdsh"))


def world_size(script: str, launcher: list[str], environment: dict[str, str]) -> int | None:
    """Return the number of ranks that torchrun starts, or None if the script leaves that open.

    torchrun's `PET_` variables are taken out of `environment`.
    """
    nodes = _torchrun_option("nnodes", launcher, environment) or _nodes_started(script, launcher)
    per_node = _torchrun_option("nproc-per-node", launcher, environment)
    if all(re.fullmatch("[0-9]{1,6}", size) for size in (nodes, per_node)):
        return int(nodes) * int(per_node)
    return None


def _torchrun_option(name: str, launcher: list[str], environment: dict[str, str]) -> str:
    from_variable = environment.pop("PET_" + name.upper().replace("-", "_"), "")
    match = re.search(rf"--{name}[= ](\S+)", " ".join(launcher).replace("_", "-"))
    return match[1] if match else from_variable


def _nodes_started(script: str, launcher: list[str]) -> str:
    """Return the number of nodes on which torchrun is started, or "" if that is not known."""
    programs = {word.rpartition("/")[2] for word in launcher}
    if programs & _OTHER_STARTERS:
        return ""
    options = " ".join([*_SBATCH_LINE.findall(script), *launcher])
    counts: list[str] = _SLURM_NODES.findall(options)
    if "srun" in programs:
        return counts[-1] if counts else ""
    # Without srun, a job of several nodes would leave all but one idle.
    return "1" if set(counts) <= {"1"} else ""
