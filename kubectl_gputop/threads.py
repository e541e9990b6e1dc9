"""Runs work on daemon threads. An executor's are joined at exit, so one stalled socket would hold up Ctrl-C."""

import threading
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")
R = TypeVar("R")


def spawn(work: Callable[P, R], *args: P.args, **kwargs: P.kwargs) -> Future[R]:
    future: Future[R] = Future()

    def run() -> None:
        try:
            future.set_result(work(*args, **kwargs))
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


def gather(work: Callable[[T], R], items: Iterable[T], at_once: int = 16) -> list[R]:
    """Do what `map` does, on several threads. After a failure no new item is started, and the error is raised."""
    numbered = list(enumerate(items))
    if len(numbered) == 1:
        return [work(numbered[0][1])]
    remaining = iter(numbered)
    results: dict[int, R] = {}
    failed = threading.Event()

    def drain() -> None:
        for position, item in remaining:
            if failed.is_set():
                return
            try:
                results[position] = work(item)
            except BaseException:
                failed.set()
                raise

    for worker in [spawn(drain) for _ in range(min(at_once, len(numbered)))]:
        worker.result()
    return [results[position] for position in range(len(numbered))]
