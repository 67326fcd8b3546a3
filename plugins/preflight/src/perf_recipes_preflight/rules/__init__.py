"""The rules for every model, one small function each. A rule's docstring is its manual entry."""
