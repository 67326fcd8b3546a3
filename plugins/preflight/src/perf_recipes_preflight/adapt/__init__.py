"""Changing a config: moving it to another cluster, setting its task, making it a real run."""
