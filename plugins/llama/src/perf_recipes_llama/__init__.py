"""Recipes for Llama 3 and Llama 3.1."""
