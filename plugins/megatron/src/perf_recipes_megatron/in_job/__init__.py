"""Modules that are copied into each job folder.

They run in a stock container, so they import only the standard library, the engine and what it
depends on. There they are no package, and import each other by their bare names.
"""
