"""Groups results, and picks the one that stands for a group."""

import math
from collections.abc import Callable, Hashable, Iterable
from typing import TypeVar

from triton_mm.records import Result

Key = TypeVar("Key", bound=Hashable)


def group_by(results: Iterable[Result], key: Callable[[Result], Key]) -> dict[Key, list[Result]]:
    """Groups, in the order of their first members."""
    groups: dict[Key, list[Result]] = {}
    for result in results:
        groups.setdefault(key(result), []).append(result)
    return groups


def best(results: Iterable[Result]) -> Result:
    """The fastest right result; failing that a failure, which says more than a refusal."""
    return min(results, key=lambda result: (result.status != "ok", not result.failed, result.time_us or math.inf))


def best_tiles(results: Iterable[Result]) -> list[Result]:
    """One result for each kernel and problem."""
    return [best(group) for group in group_by(results, lambda result: (result.problem, result.kernel)).values()]
