"""Matrix products: blocks that fit the caches on the CPU, and a program of tiles on CUDA."""
