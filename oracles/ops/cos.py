"""The cosine."""

from ..circular import Circular

ORACLE = Circular("cos", quarters=1)
