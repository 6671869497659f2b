"""Compiles many kernels at once, in helper processes: the passes are Python, so threads would take turns.

The front end runs here, since it needs the user's functions. A worker is sent IR text and answers with a build. This
process compiles too, so nothing waits for a worker to start, and whatever a worker fails at is done again here.
"""

from __future__ import annotations

import contextlib
import os
import pickle
import subprocess
import sys
import threading
import time
from collections import deque
from collections.abc import Iterator, Sequence
from queue import SimpleQueue
from typing import TYPE_CHECKING, Any

from tilewright.errors import CompilationError

if TYPE_CHECKING:
    from tilewright.compiler.compilation import Compilation

MOST_WORKERS = 15
IDLE_SECONDS = 20.0  # after which a worker ends
WORTH_SECONDS = 0.4  # the compiling that pays for starting one

Outcome = tuple["Compilation", CompilationError | None]
_idle: deque[_Worker] = deque()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_idle.clear)


def build_all(compilations: Sequence[Compilation], cores: int) -> Iterator[Outcome]:
    """Yields each compilation once it has its build, or with the error that it gave."""
    waiting = deque(compilations)
    answers: SimpleQueue[tuple[Compilation, Any]] = SimpleQueue()
    helpers = 0
    try:
        for _ in compilations:
            if answers.empty() and (own := _take(waiting)):
                start = time.perf_counter()
                outcome = _build_here(own)
                worth = len(_idle) + int((time.perf_counter() - start) * len(waiting) / WORTH_SECONDS)
                while helpers < min(cores - 1, MOST_WORKERS, len(waiting) - 1, worth):
                    threading.Thread(target=_feed, args=(waiting, answers), name="tilewright", daemon=True).start()
                    helpers += 1
                yield outcome
                continue
            compilation, answer = answers.get()
            if isinstance(answer, CompilationError):
                yield compilation, answer
                continue
            if answer is not None:
                compilation.adopt(answer)
            yield _build_here(compilation)
    finally:
        waiting.clear()


def _build_here(compilation: Compilation) -> Outcome:
    try:
        compilation.build  # noqa: B018
    except CompilationError as error:
        return compilation, error
    return compilation, None


def _take(queue: deque[Any]) -> Any:
    try:
        return queue.popleft()
    except IndexError:
        return None


def _feed(waiting: deque[Compilation], answers: SimpleQueue[tuple[Compilation, Any]]) -> None:
    """Keep one worker busy. Each compilation that is taken gets an answer: a build, its error, or None."""
    from tilewright.ir.printer import print_module

    try:
        worker = _take(_idle) or _Worker()
    except (OSError, EOFError):
        return
    worker.timer.cancel()
    while compilation := _take(waiting):
        answer = None
        try:
            if not compilation.is_cached:
                answer = worker.ask(compilation.target, print_module(compilation.module(), True), compilation.options)
        except CompilationError as error:
            answer = error
        except Exception:
            worker.stop()
            return
        finally:
            answers.put((compilation, answer))
    worker.rest()


class _Worker:
    def __init__(self) -> None:
        program = f"import sys; sys.path[:] = {sys.path!a}; import {__name__} as workers; workers.serve()"
        pipe, nowhere = subprocess.PIPE, subprocess.DEVNULL
        start: Any = subprocess.Popen
        self._process = start([sys.executable, "-c", program], stdin=pipe, stdout=pipe, stderr=nowhere)
        self.timer = threading.Timer(0, self.stop)
        pickle.load(self._process.stdout)  # its greeting: no work is taken for it until it is ready

    def ask(self, *request: Any) -> Any:
        pickle.dump(request, self._process.stdin)
        self._process.stdin.flush()
        return pickle.load(self._process.stdout)

    def rest(self) -> None:
        self.timer = threading.Timer(IDLE_SECONDS, self._retire)
        self.timer.daemon = True
        _idle.append(self)
        self.timer.start()

    def _retire(self) -> None:
        with contextlib.suppress(ValueError):  # it has just been taken
            _idle.remove(self)
            self.stop()

    def stop(self) -> None:
        with contextlib.suppress(OSError), self._process:
            self._process.kill()


def serve() -> None:
    """A worker's life. It ends with its input, or with any surprise."""
    from tilewright.compiler.build import build_for
    from tilewright.ir.parser import parse_module

    output, sys.stdout = sys.stdout.buffer, sys.stderr
    answer: Any = None
    while True:
        pickle.dump(answer, output)
        output.flush()
        target, text, options = pickle.load(sys.stdin.buffer)
        try:
            answer = build_for(target, parse_module(text, verified=False), options)
        except CompilationError as error:
            answer = error if type(error).__name__ != "ParseError" else None
