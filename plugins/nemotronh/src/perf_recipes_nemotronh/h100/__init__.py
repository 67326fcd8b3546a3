"""Recipes for H100."""
