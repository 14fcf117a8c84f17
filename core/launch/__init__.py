"""Running compiled tasks on the CPU: a pool of threads, and calls that are recorded and repeated."""
