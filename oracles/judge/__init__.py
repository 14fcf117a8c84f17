"""The verdict on each element, in three tiers: fast, precise and exact.

Each tier hands on what it cannot decide. `rules` says what is right, and `escalate` runs the last two tiers.
"""
