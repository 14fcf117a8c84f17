"""Work that is mostly Python's, shared between this process and a few more."""

import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from itertools import islice
from typing import TypeVar

from ..adapters.spec import MAX_TIMEOUT
from ..implementation import Died
from ..isolation.child import Child

T = TypeVar("T")
Task = Callable[[], T]  # it must survive pickling, and give the same answer in any process
_AHEAD = 64  # tasks
# Seconds. A thread that feeds a child waits this long for the interpreter's lock. Python's own is 0.005.
_TURN = 2e-4


class _Hand:
    def do(self, task: Task[T]) -> T:
        return task()


class Crew:
    def __init__(self, children: list[Child]) -> None:
        self._idle, self._own = list(children), threading.local()
        self.pool = ThreadPoolExecutor(max(len(children), 1), initializer=self._take_child)

    def _take_child(self) -> None:
        self._own.child = self._idle.pop() if self._idle else None
        with suppress(Died, OSError):
            if self._own.child:
                self._own.child.ready()  # until then this thread takes no task, and so holds none up

    def _there(self, task: Task[T]) -> list[T]:
        """The answer; or none, if the child is gone."""
        with suppress(Died, OSError):
            if self._own.child and self._own.child.close.alive:
                return [self._own.child.ask("do", task)]
        return []

    def answers(self, tasks: Iterable[Task[T]]) -> Iterator[T]:
        """In the order of the tasks. It reads ahead."""
        flying: deque[tuple[Task[T], Future[list[T]], list[T]]] = deque()
        tasks = iter(tasks)
        while True:
            for task in islice(tasks, _AHEAD - len(flying)):
                flying.append((task, self.pool.submit(self._there, task), []))
            if not flying:
                return
            # While the first is not ready, this process takes those that no other has begun.
            for task, future, here in flying:
                if flying[0][1].done():
                    break
                if not future.done() and future.cancel():
                    here.append(task())
            task, future, here = flying.popleft()
            found = here or future.result()
            yield found[0] if found else task()


@contextmanager
def crew(processes: int) -> Iterator[Crew]:
    """This process is one of them. It does the work of any that cannot start, or that dies."""
    children: list[Child] = []
    with ExitStack() as stack:
        with suppress(OSError):
            for _ in range(processes - 1):
                children.append(Child(_Hand, timeout=MAX_TIMEOUT))
                stack.callback(children[-1].close)
        hired = Crew(children)
        stack.callback(hired.pool.shutdown, wait=False, cancel_futures=True)
        stack.callback(sys.setswitchinterval, sys.getswitchinterval())
        sys.setswitchinterval(_TURN)
        yield hired
