"""Calls a built library, and turns what it reports into exceptions."""

import ctypes
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from pathlib import Path

from reference_cuda.build import LIBRARY, Recipe, build
from reference_cuda.errors import CallError, Refused

_ERRORS = {1: CallError, 2: Refused}  # by guard::Outcome, in host/guard.h
_order: ContextVar[int] = ContextVar("thread_order", default=0)


@contextmanager
def thread_order(order: int) -> Iterator[None]:
    """The order in which the CPU header runs blocks and threads: 0 rising, 1 falling, more a seeded shuffle.

    A kernel without races gives the same bits in every order. A GPU ignores it.
    """
    token = _order.set(order)
    try:
        yield
    finally:
        _order.reset(token)


class Library:
    def __init__(self, path: Path) -> None:
        self._entry = ctypes.CDLL(str(path)).guarded_entry
        self._entry.argtypes = [ctypes.c_void_p, ctypes.c_void_p, ctypes.c_uint, ctypes.POINTER(ctypes.c_char_p)]
        self._lock = threading.Lock()  # a library keeps the state of one call

    def __call__(self, *args: int, stream: int = 0) -> None:
        """Runs the recipe's `call`. Launches that name no stream go to `stream`."""
        message = ctypes.c_char_p()
        with self._lock:
            outcome = self._entry((ctypes.c_int64 * len(args))(*args), stream, _order.get(), message)
            if outcome:
                raise _ERRORS[outcome]((message.value or b"").decode(errors="replace"))


def load(recipe: Recipe) -> Library:
    """Builds the recipe, unless the cache has it."""
    return _open(build(recipe) / LIBRARY)


_open = cache(Library)
