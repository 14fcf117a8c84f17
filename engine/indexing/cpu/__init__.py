"""Indexing on the CPU: plans of tiles, and the compiled loops that follow them."""
