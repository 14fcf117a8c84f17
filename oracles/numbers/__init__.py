"""The numbers over which an op is defined: one kind for each of the judge's three tiers."""
