"""The node check's code, which its job folder carries into the container. It needs only PyTorch.

The folder has these modules side by side, so they import each other by their bare names.
"""
