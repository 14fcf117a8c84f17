"""Checks of a kernel against a reference in PyTorch, JAX or NumPy."""
