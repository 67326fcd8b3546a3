"""Recipes for Qwen3-VL and Qwen3.5-VL."""
