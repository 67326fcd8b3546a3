from two_nodes import loopback, slurm  # noqa: F401
