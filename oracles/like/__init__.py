"""An op that a user defines by a reference in PyTorch, JAX or NumPy, and an example of its arguments."""
