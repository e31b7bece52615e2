"""Where in C the wrong elements lie: in which tiles, in words, and as a small map."""

import math
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

from triton_mm.checking.compare import any_in_tiles
from triton_mm.words import span

_MAP_ROWS, _MAP_COLUMNS = 12, 32
_LARGEST_TILE = 256


@dataclass(frozen=True)
class Region:
    kind: Literal["everywhere", "edge", "tiles", "scattered"]
    given_tile: tuple[int, int] | None
    tile: tuple[int, int] | None  # given or inferred
    grid: tuple[int, int]  # the tile, or the blocks that stand in where none is known
    programs: list[tuple[int, int]]
    start: tuple[int, int]  # the first wrong row and column; of an edge, where each of its strips begins, or 0
    words: str
    picture: list[str]


def locate(wrong: Tensor, cell: tuple[int, int], size: tuple[int, int], tile: tuple[int, int] | None) -> Region:
    """`wrong` has one entry for each `cell` of a matrix of this `size`."""
    known = tile or _infer_tile(wrong, cell)
    side = max(16, 1 << (max(size) // _MAP_COLUMNS).bit_length())
    grid = known or (side, side)
    tiles = any_in_tiles(wrong, (max(1, grid[0] // cell[0]), max(1, grid[1] // cell[1]))).cpu()
    programs = [(row, col) for row, col in tiles.nonzero().tolist()]
    rows, cols = (_extent(wrong.any(1 - axis), cell[axis], size[axis]) for axis in (0, 1))

    kind: Literal["everywhere", "edge", "tiles", "scattered"] = "tiles" if known else "scattered"
    words = f"{_lines('row', *rows)}, {_lines('column', *cols)}"
    start = rows[0], cols[0]
    if edge := _edge(wrong, cell):
        strips = [_lines(noun, at, end) for noun, at, end in zip(("row", "column"), edge, size, strict=True) if at]
        kind, start, words = "edge", edge, f"the edge of C, {' and '.join(strips)}"
    elif tiles.all() and rows[1] - rows[0] >= 0.9 * size[0] and cols[1] - cols[0] >= 0.9 * size[1]:
        return Region("everywhere", tile, known, grid, programs, start, "all over C", [])
    if known:
        listed = ", ".join(map(str, programs[:6])) + (", ..." if len(programs) > 6 else "")
        source = "" if tile else " (inferred)"
        words += f"; {len(programs):,} of {tiles.numel():,} tiles of {grid[0]}×{grid[1]}{source}: {listed}"
    elif max(size) <= _MAP_COLUMNS and size[0] <= _MAP_ROWS:
        return Region(kind, tile, known, grid, programs, start, words, _picture(wrong.cpu(), (1, 1)))
    return Region(kind, tile, known, grid, programs, start, words, _picture(tiles, grid))


def _infer_tile(wrong: Tensor, cell: tuple[int, int]) -> tuple[int, int] | None:
    """The largest tile on whose borders the wrong region begins and ends."""
    # Some elements of a wrong tile are right by luck, so look at ever coarser cells until those holes close.
    for coarse in 1, 2, 4, 8:
        if coarse > 1:
            wrong = any_in_tiles(wrong, (2, 2))
        changes = (wrong[1:] != wrong[:-1]).any(1), (wrong[:, 1:] != wrong[:, :-1]).any(0)
        borders = [(change.nonzero()[:, 0] + 1).tolist() for change in changes]
        if not any(borders):
            return None
        if all(math.gcd(*places) > 1 for places in borders if places):
            height, width = (_side([place * coarse * cell[axis] for place in borders[axis]]) for axis in (0, 1))
            # An axis with one border or none says little, so it takes the other's side where that fits.
            if len(borders[0]) < 2 and width and height % width == 0:
                height = width
            elif len(borders[1]) < 2 and height and width % height == 0:
                width = height
            return height or width, width or height
    return None


def _side(borders: list[int]) -> int:
    common = math.gcd(*borders)
    power = min(common & -common, _LARGEST_TILE)
    return common if common <= _LARGEST_TILE and (len(borders) > 1 or power < 4) else power


def _extent(lines: Tensor, cell: int, size: int) -> tuple[int, int]:
    places = lines.nonzero()[:, 0]
    return int(places[0]) * cell, min(size, (int(places[-1]) + 1) * cell)


def _edge(wrong: Tensor, cell: tuple[int, int]) -> tuple[int, int] | None:
    """Where the strips begin, if the region is the last rows, the last columns or both, around a right corner."""
    height, width = wrong.shape
    rows, cols = _first(wrong[:, 0]), _first(wrong[0])
    if 2 * rows < height or 2 * cols < width or (rows, cols) == (height, width) or wrong[:rows, :cols].any():
        return None
    if any(strip.count_nonzero() < 0.8 * strip.numel() for strip in (wrong[rows:], wrong[:, cols:])):
        return None
    return rows % height * cell[0], cols % width * cell[1]


def _first(flags: Tensor) -> int:
    return int(torch.cat([flags, flags.new_ones(1)]).int().argmax())


def _lines(noun: str, start: int, stop: int) -> str:
    return f"{noun}{'' if stop == start + 1 else 's'} {span(start, stop)}"


def _picture(tiles: Tensor, grid: tuple[int, int]) -> list[str]:
    if tiles.numel() == 1:
        return []
    down, across = -(-tiles.shape[0] // _MAP_ROWS), -(-tiles.shape[1] // _MAP_COLUMNS)
    lines = [" ".join(".#"[flag] for flag in row) for row in any_in_tiles(tiles, (down, across)).tolist()]
    lines[0] += f"   (# is wrong; each is {grid[0] * down}×{grid[1] * across})"
    return lines
