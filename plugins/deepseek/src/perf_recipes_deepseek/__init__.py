"""Tuned recipes for DeepSeek V3 and V4, and their kinds of layer."""
