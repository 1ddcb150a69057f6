"""A parallel map, and caches that threads share."""

import threading
from collections.abc import Callable, Hashable, Iterable
from functools import cached_property
from typing import Any, Generic, Self, TypeVar, overload

Item = TypeVar("Item")
Value = TypeVar("Value")


def gather(work: Callable[[Item], Value], items: Iterable[Item], workers: int = 8) -> list[Value]:
    """Run `work` on each item in threads, and return the results in the items' order.

    The first failure is raised at once, without waiting for the work that is still running.
    """
    from concurrent.futures import ThreadPoolExecutor, as_completed  # slow, and often not needed

    pool = ThreadPoolExecutor(workers)
    try:
        futures = [pool.submit(work, item) for item in items]
        for future in as_completed(futures):
            future.result()
        return [future.result() for future in futures]
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


class Once(Generic[Value]):
    """Computes each key's value, or failure, one time however many threads ask for it."""

    def __init__(self) -> None:
        self._outcomes: dict[Hashable, tuple[Value] | BaseException] = {}
        self._locks: dict[Hashable, threading.Lock] = {}

    def get(self, key: Hashable, compute: Callable[[], Value]) -> Value:
        """Return the key's value, computing it or waiting for the thread that already does."""
        with self._locks.setdefault(key, threading.Lock()):
            if (outcome := self._outcomes.get(key)) is None:
                try:
                    outcome = (compute(),)
                except BaseException as failure:
                    outcome = failure
                self._outcomes[key] = outcome
        if isinstance(outcome, BaseException):
            raise outcome
        return outcome[0]

    def forget(self, key: Hashable) -> None:
        """Drop the key's value or failure, so that the next `get` computes it again."""
        self._outcomes.pop(key, None)


class shared_property(cached_property[Value]):
    """A `cached_property` that is computed one time, however many threads ask for it."""

    @overload
    def __get__(self, instance: None, owner: type[Any] | None = None) -> Self: ...
    @overload
    def __get__(self, instance: object, owner: type[Any] | None = None) -> Value: ...
    def __get__(self, instance: object, owner: type[Any] | None = None) -> Self | Value:
        if instance is None:
            return self
        computed: Once[Value] = vars(instance).setdefault("_computed", Once())
        return computed.get(self.attrname, lambda: self.func(instance))
