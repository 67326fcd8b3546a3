"""Recipes for Qwen3 and Qwen3-Next."""
