"""unwritten: zeros, NaN or one filler value where a product belongs."""

import torch
from torch import Tensor

from triton_mm.checking.faults.scene import Sample, Scene
from triton_mm.checking.verdict import Finding


def find_filler(sample: Sample) -> float:
    """A value that C holds again and again where different products belong, or else zero."""
    others = sample[sample.seen.isfinite() & (sample.seen != 0)]
    if len(others) < 2:
        return 0.0
    values, counts = others.seen.unique(return_counts=True)
    value, count = values[counts.argmax()], int(counts.max())
    holders = others[others.seen == value]
    varied = holders.expected.max() - holders.expected.min() > 4 * holders.bound.median()
    # Coarse formats repeat their values by chance, but then the neighbouring values occur too.
    neighbours = int(((others.seen - value).abs() <= value.abs() / 32).sum()) - count
    often = count == len(others) or count >= max(4, len(sample) // 20)
    return float(value) if often and varied and neighbours * 8 <= count else 0.0


def is_blank(sample: Sample, filler: float) -> Tensor:
    return sample.seen.isnan() | (sample.seen == 0) | (sample.seen == filler)


def contents(blanks: Sample) -> str:
    kinds = ["NaN"] if blanks.seen.isnan().any() else []
    kinds += [f"{value:.10g}" for value in torch.unique(blanks.seen[~blanks.seen.isnan()] + 0.0).tolist()]
    return " or ".join(kinds)


def unwritten(scene: Scene, blanks: Sample) -> Finding:
    held, region = contents(blanks), scene.region
    if region.kind == "everywhere":
        evidence = f"C holds {held} where the product belongs: nothing was stored."
        hint = "the kernel did not run (check the launch's error), its grid is empty, or it stores to another buffer."
    elif _is_remainder(scene) and (region.given_tile or not _mixed_up_size(scene)):
        evidence = f"C's edge holds {held}: it was never stored."
        hint = (
            "the grid is too small: M // BLOCK_M rounds down. Use triton.cdiv(M, BLOCK_M), or (m + TILE - 1) / TILE, "
            "for M and N both."
        )
    else:
        evidence = f"The wrong elements hold {held}: they were never stored."
        hint = _mixed_up_size(scene) or (
            "no program owns them, or the store's mask excludes them. Check the grid, and the tile of each program id."
        )
    return Finding("unwritten", evidence, hint)


def _is_remainder(scene: Scene) -> bool:
    """Whether the wrong region is an edge that is thinner than a tile."""
    region = scene.region
    tile = region.tile or scene.product.c.shape
    thin = (
        not start or size - start < side
        for start, size, side in zip(region.start, scene.product.c.shape, tile, strict=True)
    )
    return region.kind == "edge" and all(thin)


def _mixed_up_size(scene: Scene) -> str | None:
    sizes = dict(zip("MNK", scene.product.shape, strict=True))
    for lines, own, start in zip(("rows", "columns"), "MN", scene.region.start, strict=True):
        if start and (alias := " or ".join(name for name, size in sizes.items() if size == start)):
            return f"the stores end after {start:,} {lines}, which is {alias}. The grid and the mask need {own}."
    return None
