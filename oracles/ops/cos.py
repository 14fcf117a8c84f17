"""The cosine."""

from ..functions.circular import Circular

ORACLE = Circular("cos", quarters=1)
