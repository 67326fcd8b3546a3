"""Translating between our configs and the names, flags and files of Megatron."""
