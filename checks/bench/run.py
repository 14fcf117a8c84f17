"""Times the rows of built-in ops, and verifies what each contender gives."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from ...core.ops import SIGNATURES
from ..adapters.spec import Spec
from .contender import Contender, Prepared
from .contest import Contest, Entrant, Pace
from .records import Measured, Timing
from .rows import Row, recipe_of, traffic
from .verify import Referee
from .yardsticks import blas_format


class Bench(Contest):
    def __init__(self, subjects: Sequence[Spec], peers: Sequence[Spec], pace: Pace) -> None:
        own, others = ({spec.name: Entrant(spec, Contender) for spec in x} for x in (subjects, peers))
        self._referee, self._asking = Referee(), ThreadPoolExecutor(len(own) + len(others))
        super().__init__(own, others, subjects[0].target, pace)

    def close(self) -> None:
        self._asking.shutdown(wait=False, cancel_futures=True)
        super().close()

    def measure(self, row: Row) -> Measured | None:
        check, size, timings = row.check, traffic(row), {name: Timing() for name in self.entrants}
        prepared = self._prepare(row, timings) if size else []
        if not any(name in prepared or timings[name].failed for name in self.subjects):
            return None
        shapes = [x.shape for x in row.work.operands]
        blas = blas_format(check.fmt) if row.work.blas and self.target == "cpu" else None
        measured = Measured(
            op=check.op,
            dtype=check.fmt.name,
            mode=check.mode,
            params=dict(check.params),
            layout=row.layout,
            output="out" if row.into else "new",
            elements=row.work.elements,
            shapes=list(map(list, shapes)),
            family=SIGNATURES[check.op].family,
            bytes=size,
            copy_bytes_per_second=None,
            blas_dtype=blas.name if blas else None,
            timings=timings,
        )
        products = 1 if check.mode == "forward" else 2  # a derivative has one for each operand
        self.time(measured, prepared, (shapes, blas, products) if blas else ())
        return measured

    def _able(self, names: Sequence[str], row: Row, timings: dict[str, Timing]) -> list[str]:
        transposed = any(x.transposed for x in row.work.operands)
        for name in names:
            self.child(name)
            if why := self.ask(name, timings[name], "lacks", row.check, transposed):
                timings[name].message = why
        return [name for name in names if not timings[name].message]

    def _prepare(self, row: Row, timings: dict[str, Timing]) -> list[str]:
        """The contenders that are ready. They compile side by side, while the oracle works here."""
        if not (names := self._able(self.subjects, row, timings)):
            return []
        recipe, prepared = recipe_of(row.check, row.work), []
        answers = {
            name: self._asking.submit(self.ask, name, timings[name], "prepare", recipe, row.into)
            for name in names + self._able(self.peers, row, timings)
        }
        judge = self._referee.expect(recipe)
        for name, answer in answers.items():
            ready: Prepared | None = answer.result()
            timing = timings[name]
            if ready and ready.allocates:
                timing.message = "it has no out=, so it allocates"
            if ready and (not ready.allocates or name in self.peers):
                wrong = judge(ready.samples)
                timing.verified, timing.message = not wrong, wrong or timing.message
                prepared.append(name)
        return prepared
