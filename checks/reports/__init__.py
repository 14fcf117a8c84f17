"""Reports and baselines: their format, and how they are compared and merged."""
