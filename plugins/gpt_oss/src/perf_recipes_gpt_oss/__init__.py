"""Tuned recipes for GPT-OSS, windowed attention and attention sinks."""
