import math

import pytest

from triton_mm.problem import Problem
from triton_mm.report.tile_words import verdict
from triton_mm.trace.difference import compare, marked
from triton_mm.trace.tile import PrintedTile, Trace


def trace(kernel, rows, name="acc", steps=None, **fields):
    """A step for each row of values."""
    fields = {"program": (0, 1), "origin": (0, 2), "dtype": "float32", "missing": 0} | fields
    numbered = zip(steps or range(len(rows)), rows, strict=True)
    return Trace(
        kernel, [PrintedTile(kernel=kernel, step=step, name=name, values=[row], **fields) for step, row in numbered]
    )


def judged(first, second):
    return compare(first, second, Problem(4, 4, 4, "float32"), "iota")


@pytest.mark.parametrize(
    ("first", "second", "words"),
    [
        (trace("x", [[17, math.nan]]), trace("y", [[17, math.nan]]), "agree exactly on 1 tile."),
        (trace("x", [[17, 20]]), trace("y", [[17, 20.00001]]), "agree to within rounding"),
        (trace("x", [[17, 20]]), trace("y", [[17, 20.01]]), "step 0, acc[0, 3]: x has 20 and y has 20.01. Rounding"),
        (trace("x", [[17, 20]]), trace("y", [[math.nan, 20]]), "acc[0, 2]: x has 17 and y has nan"),
        (trace("x", [[17, 20]]), trace("y", [[math.inf, 20]]), "acc[0, 2]: x has 17 and y has inf"),
        (trace("x", [[3, 4]], "a"), trace("y", [[3, 4.000001]], "a"), "a[0, 3]"),  # a load is never rounded
        (trace("x", [[1], [2], [3]]), trace("y", [[1], [2], [3]], steps=[0, 16, 32]), "agree exactly on 3 tiles"),
        (trace("x", [[1], [2], [3]]), trace("y", [[1], [2]], steps=[0, 16]), "step 2, acc: only x printed it"),
        (trace("x", [[1, 2]]), trace("y", [[1]]), "it is 1x2 in x and 1x1 in y"),
        (trace("x", [[1, 0]], mask=[[True, False]]), trace("y", [[1, 9]]), "agree"),  # a sum that is never stored
        (trace("x", [[1]]), trace("y", [[1]], "sum"), "nothing was compared"),
        (trace("x", [[1, 2]]), trace("y", [[1, None]], missing=1), "but for 1 element whose line was lost"),
    ],
)
def test_verdict(first, second, words):
    assert words in verdict(judged(first, second))


def test_only_the_first_difference_is_marked():
    first, second = trace("x", [[1, 2], [3, 4], [5, 6]]), trace("y", [[1, 2], [3, 9], [9, 9]])
    assert [tile.differs_at for tile in marked(second, [judged(first, second)]).tiles] == [None, (0, 1), None]
