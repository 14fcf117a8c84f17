"""From a formula over lanes to machine code, and the cache that keeps it."""
