"""Plants each fault that A, B and C can show, at a random shape, dtype, tile and place.

Every wrong C is computed on whole matrices, as a kernel with that bug would, and shares no code with the diagnosis.
"""

import random
from dataclasses import dataclass

import torch

from triton_mm import verify

DTYPES = (torch.float16, torch.bfloat16, torch.float32, torch.float64)


@dataclass
class Planted:
    fault: str
    how: str
    a: torch.Tensor
    b: torch.Tensor
    c: torch.Tensor
    tile: tuple[int, int] | None


def product(a, b):
    wide = torch.float64 if a.dtype == torch.float64 else torch.float32
    return a.to(wide) @ b.to(wide)


class Setting:
    def __init__(self, seed, dtypes=DTYPES, square=False, least_k=2):
        self.rng = rng = random.Random(seed)
        self.generator = torch.Generator().manual_seed(seed)
        self.dtype = rng.choice(dtypes)
        self.tile = rng.choice((8, 16, 32, 64)), rng.choice((8, 16, 32, 64))
        self.m, self.n = (rng.randint(side + 1, max(3 * side, 100)) for side in self.tile)
        self.k = max(least_k, rng.choice((rng.randint(2, 64), rng.randint(65, 300), rng.randint(301, 2000))))
        if square:
            self.m = self.n = self.k = max(self.m, self.n)
        self.positive = rng.random() < 0.25
        self.a, self.b = self.draw(self.m, self.k), self.draw(self.k, self.n)

    def draw(self, rows, cols):
        draw = torch.rand if self.positive else torch.randn
        return draw(rows, cols, generator=self.generator, dtype=torch.float64).to(self.dtype)

    def window(self, row, col):
        return tuple(slice(at * side, (at + 1) * side) for at, side in zip((row, col), self.tile, strict=True))

    def tiles(self, whole=False):
        rows, cols = (
            size // side if whole else -(-size // side) for size, side in zip((self.m, self.n), self.tile, strict=True)
        )
        return [(row, col) for row in range(rows) for col in range(cols)]

    def confine(self, wrong, places=("everywhere", "tiles", "edge")):
        """The right product, with `wrong` everywhere, in a few tiles, or in the last row and column of tiles."""
        place, c, tiles = self.rng.choice(places), product(self.a, self.b), self.tiles()
        if place == "tiles":
            tiles = self.rng.sample(tiles, self.rng.randint(1, min(3, len(tiles) - 1)))
        elif place == "edge":
            tiles = [tile for tile in tiles if tile[0] == tiles[-1][0] or tile[1] == tiles[-1][1]]
        for tile in tiles:
            c[self.window(*tile)] = wrong[self.window(*tile)]
        return c, place

    def k_range(self):
        block = self.rng.choice([size for size in (1, 8, 16, 32, 64) if size < self.k])
        start = self.rng.randrange(self.k)
        last = (self.k - 1) // block * block
        return self.rng.choice(
            [
                (last, self.k),
                (0, last),
                (start // block * block, min(self.k, start // block * block + block)),
                (start, self.rng.randint(start + 1, self.k - (start == 0))),
            ]
        )

    def planted(self, fault, how, c, dtype=None):
        how = f"{how}; {self.m}x{self.n}x{self.k} {self.dtype}, tile {self.tile}, positive={self.positive}"
        return Planted(fault, how, self.a, self.b, c.to(dtype or self.dtype), self.rng.choice((self.tile, None)))


def unwritten(seed):
    s = Setting(seed)
    filler = s.rng.choice((0.0, float("nan"), -7777.0))
    c, place = s.confine(torch.full((s.m, s.n), filler))
    return s.planted("unwritten", f"{filler} {place}", c)


def missing_k(seed):
    s = Setting(seed)
    start, stop = s.k_range()
    kept = torch.cat([torch.arange(start), torch.arange(stop, s.k)])
    c, place = s.confine(product(s.a[:, kept], s.b[kept]))
    return s.planted("missing-k", f"{start}..{stop} {place}", c)


def repeated_k(seed):
    s = Setting(seed)
    start, stop = (0, s.k) if s.rng.random() < 0.3 else s.k_range()
    c, place = s.confine(product(s.a, s.b) + product(s.a[:, start:stop], s.b[start:stop]))
    return s.planted("repeated-k", f"{start}..{stop} {place}", c)


def other_order(matrix):
    return matrix.reshape(matrix.shape[::-1]).T


def transposed_a(seed):
    s = Setting(seed, square=seed % 3 == 0)
    c, place = s.confine(product(other_order(s.a), s.b))
    return s.planted("transposed-a", place, c)


def transposed_b(seed):
    s = Setting(seed, square=seed % 3 == 0)
    c, place = s.confine(product(s.a, other_order(s.b)))
    return s.planted("transposed-b", place, c)


def transposed_c(seed):
    s = Setting(seed, square=seed % 3 == 0)
    c, place = s.confine(product(s.a, s.b).T.reshape(s.m, s.n))
    return s.planted("transposed-c", place, c)


def swapped_operands(seed):
    s = Setting(seed, square=seed % 2 == 0)
    c, place = s.confine(product(other_order(s.a), other_order(s.b)).T.reshape(s.m, s.n))
    return s.planted("swapped-operands", place, c)


def wrong_stride(seed):
    s = Setting(seed)
    name, padding = s.rng.choice("ab"), s.rng.randint(2, 40)
    rows, cols = getattr(s, name).shape
    view = s.draw(rows, cols + padding)[:, :cols]
    setattr(s, name, view)
    pitch = cols if s.rng.random() < 0.5 else s.rng.randint(max(2, cols // 2), cols + padding - 1)
    walked = {"a": s.a, "b": s.b, name: view.as_strided((rows, cols), (pitch, 1))}
    c, place = s.confine(product(walked["a"], walked["b"]))
    return s.planted("wrong-stride", f"{name} by {pitch} for {cols + padding} {place}", c)


def misplaced_tiles(seed):
    s = Setting(seed)
    s.m = max(s.m, 2 * s.tile[0])
    s.a = s.draw(s.m, s.k)
    right, tiles = product(s.a, s.b), s.tiles(whole=True)
    moved = s.rng.sample(tiles, s.rng.choice((2, s.rng.randint(2, len(tiles)))))
    c = right.clone()
    for here, there in zip(moved, moved[1:] + moved[:1], strict=True):
        c[s.window(*here)] = right[s.window(*there)]
    return s.planted("misplaced-tiles", f"{len(moved)} tiles", c)


def low_precision(seed):
    if seed % 2:
        s = Setting(seed, dtypes=(torch.float32,))
        carry = s.rng.choice((0, 0x1000))
        a, b = (((x.view(torch.int32) + carry) >> 13 << 13).view(torch.float32) for x in (s.a, s.b))
        c, place = s.confine(a @ b)
        return s.planted("low-precision", f"tf32, carry {carry} {place}", c)
    s = Setting(seed, dtypes=DTYPES[:3], least_k=128)
    half = s.dtype if s.dtype != torch.float32 else s.rng.choice(DTYPES[:2])
    block, total = s.rng.choice((1, 16, 32)), torch.zeros(s.m, s.n, dtype=half)
    for start in range(0, s.k, block):
        step = product(s.a[:, start : start + block], s.b[start : start + block])
        total = (total + (step.to(half) if seed % 4 else step)).to(half)
    c, place = s.confine(total.float())
    return s.planted("low-precision", f"{half} accumulator, every {block} {place}", c)


def overflow(seed):
    s = Setting(seed, dtypes=(torch.float16,), least_k=64)
    if seed % 3 == 0:
        s.a, s.b = (torch.randint(-128, 128, x.shape, generator=s.generator, dtype=torch.int8) for x in (s.a, s.b))
        return s.planted("overflow", "int16 accumulator", (s.a.long() @ s.b.long()).to(torch.int16), torch.int32)
    scale = (1e5 / product(s.a, s.b).abs().median()).sqrt()
    s.a, s.b = s.a * scale, s.b * scale
    if seed % 3 == 1:
        return s.planted("overflow", "float16 output", product(s.a, s.b))
    total = torch.zeros(s.m, s.n, dtype=torch.float16)
    for start in range(0, s.k, 16):
        total += product(s.a[:, start : start + 16], s.b[start : start + 16]).half()
    return s.planted("overflow", "float16 accumulator", total, torch.float32)


PLANTERS = (
    unwritten,
    missing_k,
    repeated_k,
    transposed_a,
    transposed_b,
    transposed_c,
    swapped_operands,
    wrong_stride,
    misplaced_tiles,
    low_precision,
    overflow,
)


def plant(planter, seed):
    """None where the fault changes nothing that C's dtype can hold: no element is off by over 2·eps of itself."""
    planted = planter(seed)
    if not planted.c.is_floating_point():
        return planted
    exact = planted.a.double() @ planted.b.double()
    near = (planted.c - exact).abs() <= 2 * torch.finfo(planted.c.dtype).eps * exact.abs()
    return None if near.all() else planted


def outcome(planted):
    """One of named, unknown, misnamed and passed."""
    fault = verify(planted.a, planted.b, planted.c, tile=planted.tile).fault
    return {planted.fault: "named", "unknown": "unknown", None: "passed"}.get(fault, "misnamed")
