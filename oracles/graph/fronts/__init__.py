"""Front ends, which turn a PyTorch, JAX or NumPy reference into a graph. Start at `trace`."""
