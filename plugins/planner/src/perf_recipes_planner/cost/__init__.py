"""The physical model: what a layer is, and what it costs on a GPU."""
