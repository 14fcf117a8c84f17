"""The audit of a PyTorch model: each operator is judged as it runs, on the inputs that it gets."""
