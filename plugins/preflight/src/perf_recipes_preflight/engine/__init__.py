"""Facts about Megatron Bridge: its releases, their container images, and its presets."""
