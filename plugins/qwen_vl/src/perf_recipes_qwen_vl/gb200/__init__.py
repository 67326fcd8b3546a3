"""Recipes for GB200."""
