"""An op that a user defines by a reference in PyTorch or NumPy, and an example of its arguments."""
