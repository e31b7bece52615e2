"""Tells apart the steps of a loop that prints one label again and again on a GPU.

The lines carry no step, so there is only their order to go by. Each thread prints in order, the threads of a warp
print together, and a tile with fewer elements than threads is printed several times over. Most cells' values can be
counted off from that. The rest take the step of the lines around them, or stay empty: nothing is guessed.
"""

import math
from bisect import bisect
from collections import Counter, defaultdict
from dataclasses import dataclass
from itertools import chain, groupby

from triton_mm.trace.tile import Number

WARP = 32
USUAL_THREADS = 4 * WARP  # Triton's default
# A warp gives 32 lines in a row from one step. Shuffled lines stay with a step for three at the most, on average.
LEAST_MEAN_RUN = 6


@dataclass
class Steps:
    tiles: list[dict[int, Number]]  # each step's values by cell; none where the order of the lines is lost
    copies: int  # how often each line came
    uneven: bool  # some lines came less often than that


def usual_copies(size: int) -> int:
    return max(1, USUAL_THREADS // size)


def separate(cells: list[int], values: list[Number], size: int) -> Steps:
    """The steps in one program's lines of one label: `values[i]` was printed for `cells[i]`, in a tile of `size`."""
    lines_of: dict[int, list[int]] = defaultdict(list)
    for line, cell in enumerate(cells):
        lines_of[cell].append(line)
    values_of = {cell: list(map(values.__getitem__, lines)) for cell, lines in lines_of.items()}
    repeats = {cell: list(Counter(own).values()) for cell, own in values_of.items()}
    frequency = Counter(chain.from_iterable(repeats.values()))
    if frequency.total() == len(lines_of):
        return Steps([{cell: own[0] for cell, own in values_of.items()}], max(frequency), uneven=len(frequency) > 1)

    copies = _copies(frequency, size)
    uneven = any(count % copies for count in frequency)
    counted = {cell: _count_off(own, copies) for cell, own in values_of.items()}
    total = max((max(steps) + 1 for steps in counted.values() if steps), default=0)
    whole = {cell: steps for cell, steps in counted.items() if steps and max(steps) + 1 == total}

    # Where a cell holds one value in two steps, its values are certain, but not which copy came from which step.
    repeating = {cell for cell, counts in repeats.items() if max(counts) > copies > 1}
    anchors = {cell: steps for cell, steps in whole.items() if cell not in repeating} or whole
    upcoming = {cell: iter(steps) for cell, steps in anchors.items()}
    step_at = {line: next(upcoming[cell]) for line, cell in enumerate(cells) if cell in upcoming}
    grouped_by_cell = len(lines_of) > 1 and sum(1 for _ in groupby(cells)) == len(lines_of)  # as `sort` leaves them
    if (
        total < 2
        or grouped_by_cell
        or _cut_at_both_ends(whole, lines_of, size)
        or not _in_order(step_at, anchors, copies)
    ):
        return Steps([], copies, uneven)

    tiles: list[dict[int, Number]] = [{} for _ in range(total)]
    neighbours = _Neighbours(step_at, head_is_whole=0 in whole, tail_is_whole=size - 1 in whole)
    for cell, lines in lines_of.items():
        own = values_of[cell]
        placed = zip(whole[cell], own, strict=True) if cell in whole else neighbours.place(lines, own, copies)
        for step, value in placed:
            tiles[step][cell] = value
    return Steps(tiles, copies, uneven)


def _copies(frequency: Counter[int], size: int) -> int:
    """How many threads hold each element, from how many distinct lines came once, twice and so on."""
    lines = frequency.total()
    if frequency[usual_copies(size)] >= lines / 10:
        return usual_copies(size)
    if (common := math.gcd(*frequency)) > 1:
        return common
    # Lines were lost. Layouts repeat an element a power of two times, and always do in a tile smaller than a warp.
    likeliest = max(
        (count for count in sorted(frequency) if count.bit_count() == 1), key=frequency.__getitem__, default=1
    )
    return likeliest if size < WARP or frequency[likeliest] >= 0.6 * lines else 1


def _count_off(values: list[Number], copies: int) -> list[int] | None:
    """The step of each of one cell's lines, or None where they alone do not tell."""
    if copies == 1:
        return list(range(len(values)))
    counts = Counter(values)
    if max(counts.values()) <= copies:
        rank = {value: step for step, value in enumerate(counts)}
        # Warps that are out of step can make a late value the first in a log that is cut. Then the ends disagree.
        return [rank[value] for value in values] if [*dict.fromkeys(reversed(values))][::-1] == [*rank] else None
    if all(len(set(values[start : start + copies])) == 1 for start in range(0, len(values), copies)):
        return [line // copies for line in range(len(values))]
    return None


def _cut_at_both_ends(whole: dict[int, list[int]], lines_of: dict[int, list[int]], size: int) -> bool:
    """Whether the last cells have the step before the log began, and the first cells the one after it ended.

    Both then have equally many values, and counting them off would join halves of two steps.
    """
    first, last = min(whole), max(whole)
    if not (lines_of[last][0] < lines_of[first][0] and lines_of[last][-1] < lines_of[first][-1]):
        return False
    # Where a warp holds only a little of the tile, the last warp may simply have been ahead throughout.
    whole_warps = sum(map(len, lines_of.values())) % WARP == 0
    return not (whole_warps and WARP < size <= 4 * USUAL_THREADS)


def _in_order(step_at: dict[int, int], anchors: dict[int, list[int]], copies: int) -> bool:
    """Whether a GPU could have written the lines in this order, and a shuffle hardly."""
    runs = [step for step, _ in groupby(step_at.values())]
    if runs == sorted(runs) or len(step_at) >= LEAST_MEAN_RUN * len(runs):
        return True
    return copies * len(anchors) >= 32 and copies >= 4 and all(map(_no_step_is_skipped, anchors.values()))


def _no_step_is_skipped(steps: list[int]) -> bool:
    """Whether no step ever had more copies out than the one before it."""
    seen: Counter[int] = Counter()
    for step in steps:
        seen[step] += 1
        if step and seen[step] > seen[step - 1]:
            return False
    return True


class _Neighbours:
    """Gives a line the step of the nearest lines whose step is known."""

    def __init__(self, step_at: dict[int, int], head_is_whole: bool, tail_is_whole: bool) -> None:
        self._lines, self._steps = list(step_at), list(step_at.values())
        self._lockstep = self._steps == sorted(self._steps)
        # A step opens with its first cell and closes with its last. If one of them lacks a step, the cut is there.
        self._cut_at_end = head_is_whole and not tail_is_whole
        self._cut_at_start = tail_is_whole and not head_is_whole

    def place(self, lines: list[int], values: list[Number], copies: int) -> list[tuple[int, Number]]:
        """A cell's value in each step, or nothing if its lines contradict each other."""
        votes: dict[int, list[Number]] = defaultdict(list)
        for line, value in zip(lines, values, strict=True):
            if (step := self._step(line)) is not None:
                votes[step].append(value)
        if any(len(cast) > copies or len(set(cast)) > 1 for cast in votes.values()):
            return []
        return [(step, cast[0]) for step, cast in votes.items()]

    def _step(self, line: int) -> int | None:
        after = bisect(self._lines, line)
        before = after - 1
        has_before, has_after = before >= 0, after < len(self._lines)
        if has_before and has_after and self._steps[before] == self._steps[after]:
            same_warp = self._lines[after] - self._lines[before] < WARP
            return self._steps[before] if self._lockstep or same_warp else None
        if not self._lockstep:
            return None
        if not has_before or not has_after:
            return self._steps[before if has_before else after]
        if self._cut_at_end or self._cut_at_start:
            return self._steps[before if self._cut_at_end else after]
        return None
