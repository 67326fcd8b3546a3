"""Recipes for R100."""
