"""A reference as a graph of array steps, from which values, derivatives and allowances are all derived."""
