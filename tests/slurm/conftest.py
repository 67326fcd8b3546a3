from two_nodes import loopback, slurm, thin_image  # noqa: F401
