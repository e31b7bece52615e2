"""The verdict on a wrong C: its fault, where it lies, and the worst of it."""

from dataclasses import replace

import torch

from triton_mm.checking.compare import Comparison, compare
from triton_mm.checking.faults.scene import Scene
from triton_mm.checking.faults.search import name_fault
from triton_mm.checking.product import Product
from triton_mm.checking.region import locate
from triton_mm.checking.verdict import Finding, Verdict


def diagnose(product: Product, found: Comparison, tile: tuple[int, int] | None) -> Verdict:
    scene = _scene(product, found, tile)
    finding = name_fault(scene)
    if finding.fault == "unknown":
        finding = _beneath_tf32(scene) or finding

    region, where = scene.region, scene.region.words
    if (matrices := product.c.shape[:-2].numel()) > 1:
        first = ", ".join(map(str, found.first_batch))
        where = f"in {found.wrong_matrices:,} of {matrices:,} matrices, first in C[{first}]; {where}"
    return Verdict(
        ok=False,
        fault=finding.fault,
        wrong=found.wrong,
        elements=product.c.numel(),
        programs=region.programs,
        tile=region.grid,
        bound_used=found.bound_used,
        evidence=finding.evidence,
        hint=finding.hint,
        where=where,
        example=_worst(scene, batched=matrices > 1),
        map=region.picture,
    )


def _scene(product: Product, found: Comparison, tile: tuple[int, int] | None) -> Scene:
    assert found.anywhere is not None
    return Scene(product, found, locate(found.anywhere, found.cell, product.shape[:2], tile))


def _beneath_tf32(scene: Scene) -> Finding | None:
    """tl.dot uses tf32 by default, and its noise would keep any other fault from being reproduced."""
    if scene.whole.a.dtype != torch.float32 or scene.whole.precision == "tf32":
        return None
    lenient, tile = replace(scene.whole, precision="tf32"), scene.region.given_tile
    found = compare(lenient, tile)
    if not found.wrong:
        return None
    beneath = _scene(lenient, found, tile)
    finding = name_fault(beneath)
    if finding.fault == "unknown":
        return None
    evidence = (
        f"{finding.evidence}\nThat holds ({beneath.region.words}) to tf32's precision only: expect low-precision next."
    )
    return Finding(finding.fault, evidence, finding.hint)


def _worst(scene: Scene, batched: bool) -> str:
    *batch, row, col = scene.found.worst
    there = Scene(scene.whole, replace(scene.found, first_batch=tuple(batch)), scene.region)
    element = there.measure(*torch.tensor([[row], [col]], device=scene.whole.c.device))
    if not len(element):
        return ""
    index = ", ".join(map(str, scene.found.worst if batched else (row, col)))
    seen, expected, bound = (float(value) for value in (element.seen, element.expected, element.bound))
    if there.tolerance.exact:
        return f"C[{index}] is {seen:.0f}, and should be {expected:.0f}"
    digits = next((count for count in range(6, 17) if f"{seen:.{count - 1}g}" != f"{expected:.{count - 1}g}"), 17)
    return f"C[{index}] is {seen:.{digits}g}, and should be {expected:.{digits}g} ± {bound:.2g}"
