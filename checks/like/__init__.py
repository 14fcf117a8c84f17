"""Checks of a kernel against a reference in PyTorch or NumPy."""
