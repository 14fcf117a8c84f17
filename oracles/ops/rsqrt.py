"""1 / sqrt(x). As in IEEE 754, -0 gives minus infinity."""

from ...core.call import Budget, Params
from ...core.formats import Format
from ..numbers.real import Real
from .sqrt import Sqrt


class Rsqrt(Sqrt):
    name = "rsqrt"
    narrow_roundings = 5  # in -y y y / 2

    def value(self, x: Real) -> Real:
        return 1 / x.sqrt()

    def partials(self, x: Real) -> tuple[int, ...]:
        return (-1,)

    def denominator(self, x: Real) -> Real:
        return 2 * x * x.sqrt()

    def budgets(self, fmt: Format, params: Params, allow: frozenset[str]) -> tuple[Budget, Budget]:
        return (
            Budget(2, "flat", "OpenCL's bound; a root and a reciprocal stay within it"),
            Budget(15, "terms", "the cube of a value within 2 ulp (4 u), and three more roundings"),
        )


ORACLE = Rsqrt()
