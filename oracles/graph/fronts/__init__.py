"""Front ends, which turn a PyTorch or NumPy reference into a graph. Start at `trace`."""
