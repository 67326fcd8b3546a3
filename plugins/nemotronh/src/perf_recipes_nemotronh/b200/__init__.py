"""Recipes for B200."""
