"""a - b, which IEEE 754 defines as a + (-b)."""

from .add import Add


class Sub(Add):
    name = "sub"
    sign = -1


ORACLE = Sub()
