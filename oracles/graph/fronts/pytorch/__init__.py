"""References in PyTorch: the tracer, and each operator as steps of the graph."""
