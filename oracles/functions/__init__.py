"""The elementary functions on each of the oracles' three numbers.

The engine uses minimax fits. These use Taylor series, whose remainders can be bounded, and mpmath.
"""
