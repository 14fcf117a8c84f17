"""The sine."""

from ..functions.circular import Circular

ORACLE = Circular("sin", quarters=0)
