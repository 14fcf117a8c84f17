"""The verdict on each element, in three tiers: fast, precise and exact."""
