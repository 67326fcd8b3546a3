"""Searching for a layout."""
