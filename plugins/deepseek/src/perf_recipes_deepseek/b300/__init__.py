"""Recipes for B300."""
