"""Groups results, and picks the one that stands for a group."""

import math
from collections.abc import Callable, Hashable, Iterable
from statistics import median
from typing import TypeVar

from msgspec.structs import replace

from triton_mm.problem import BLOCKS
from triton_mm.records import Result

BASELINE = "torch"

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


def varied_parameters(results: list[Result]) -> list[str]:
    """The tile parameters in which the results differ, the block sizes first."""
    names = dict.fromkeys([*BLOCKS, *(name for result in results for name in result.tile)])
    return [name for name in names if len({result.tile.get(name) for result in results}) > 1]


def with_baseline(timed: list[Result]) -> list[Result]:
    """Adds torch to the problems with no row for it. Each trial raced torch, so its speed-up gives torch's speed."""
    implied = []
    for group in group_by(timed, lambda result: result.problem).values():
        speeds = [result.tflops / result.speedup for result in group if result.tflops and result.speedup]
        if speeds and all(result.kernel != BASELINE for result in group):
            implied.append(replace(group[0], kernel=BASELINE, tflops=median(speeds), spread=None))
    return timed + implied
