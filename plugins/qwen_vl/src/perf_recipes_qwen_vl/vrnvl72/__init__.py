"""Recipes for Vera Rubin."""
