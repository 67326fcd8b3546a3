"""The built-in launchers. No code outside this folder knows a launcher by its name."""

from perf_recipes_megatron.launchers import kubeflow, slurm, torchrun

BUILT_IN = (slurm, torchrun, kubeflow)
"""The modules of hooks. The first has the default launcher."""
