"""Long runs: shards, checkpoints and clusters."""
