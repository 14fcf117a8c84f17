"""The oracle of an op that a user defines in mpmath."""
