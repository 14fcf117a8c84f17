"""The sine."""

from ..circular import Circular

ORACLE = Circular("sin", quarters=0)
