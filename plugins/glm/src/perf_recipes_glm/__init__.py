"""Tuned recipes for GLM."""
