"""Recipes for GB300."""
