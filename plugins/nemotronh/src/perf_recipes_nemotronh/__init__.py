"""Recipes for Nemotron-H, Nemotron 3 and Nemotron 3.5."""
