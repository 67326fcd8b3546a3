"""Kinds of layer: the parts that models are made of. Their rules and costs are in the tools."""
