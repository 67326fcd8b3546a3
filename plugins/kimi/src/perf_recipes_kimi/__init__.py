"""Tuned recipes for Kimi K2."""
