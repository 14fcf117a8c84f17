"""Long runs: shards, checkpoints, local processes and clusters."""
