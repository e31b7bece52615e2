"""Throughput against size, for each family of shapes in a run."""

from collections.abc import Iterator, Sequence
from statistics import median

from matplotlib.artist import Artist
from matplotlib.ticker import MaxNLocator
from msgspec.structs import replace

from triton_mm.records import Result
from triton_mm.report.labels import variant_label
from triton_mm.report.plotting import (
    BASELINE,
    Plot,
    Style,
    add_legend,
    finish,
    label_log_axis,
    new_figure,
    series_name,
)
from triton_mm.report.selection import group_by

# Fewer sizes than this along one dimension are a coincidence among workloads, not a sweep.
_FEWEST_SIZES = 4


def size_families(timed: Sequence[Result]) -> Iterator[tuple[str, str, list[Result]]]:
    """A title, the dimensions that grow, and the results: the squares, and shapes that differ in one dimension."""
    for variant, results in group_by(timed, lambda result: variant_label(result.problem)).items():
        squares = [result for result in results if len(set(result.shape)) == 1]
        if len({result.shape for result in squares}) > 1:
            yield f"Throughput, {variant}", "M = N = K", squares
        for dimension in "MNK":
            for fixed, family in _by_other_dimensions(results, dimension).items():
                if len({result.shape for result in family}) >= _FEWEST_SIZES:
                    yield f"Throughput, {variant}, {fixed}", dimension, family


def plot_sizes(title: str, growing: str, results: list[Result], styles: dict[str, Style]) -> Plot:
    axis = "MNK".index(growing[0])
    lines = group_by(sorted(results, key=lambda result: result.shape[axis]), lambda result: result.kernel)
    if BASELINE not in lines and (baseline := _implied_baseline(results)):
        lines[BASELINE] = baseline

    figure = new_figure(4.6)
    axes = figure.add_subplot(xlabel=growing, ylabel="TFLOP/s")
    legend: list[tuple[Artist, str]] = []
    for kernel, line in lines.items():
        sizes = [result.shape[axis] for result in line]
        speeds = [result.tflops or 0 for result in line]
        margins = [speed * (result.spread or 0) / 2 for speed, result in zip(speeds, line, strict=True)]
        low, high = ([speed + sign * margin for speed, margin in zip(speeds, margins, strict=True)] for sign in (-1, 1))
        axes.fill_between(sizes, low, high, color=styles[kernel]["color"], alpha=0.2, linewidth=0)
        dashes = "--" if kernel == BASELINE else "-"
        (drawn,) = axes.plot(sizes, speeds, dashes, markersize=4, markevery=1 + len(line) // 48, **styles[kernel])
        legend.append((drawn, series_name(kernel)))

    sizes = sorted({result.shape[axis] for result in results})
    if median(sizes) < sizes[-1] / 5:  # a linear axis would crowd most of them at its left end
        axes.set_xscale("log", base=2)
        label_log_axis(axes.xaxis, base=2)
    else:
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.set_ylim(bottom=0)
    add_legend(figure, legend)
    return finish(figure, title)


def _by_other_dimensions(results: list[Result], dimension: str) -> dict[str, list[Result]]:
    def others(result: Result) -> str:
        return ", ".join(
            f"{name} = {size}" for name, size in zip("MNK", result.shape, strict=True) if name != dimension
        )

    return group_by(results, others)


def _implied_baseline(results: list[Result]) -> list[Result]:
    """Each trial is timed beside torch, so its speed-up gives torch's speed where the sweep has no row for it."""
    shapes = group_by((result for result in results if result.speedup), lambda result: result.shape)
    return [
        replace(group[0], spread=None, tflops=median((each.tflops or 0) / (each.speedup or 1) for each in group))
        for _, group in sorted(shapes.items())
    ]
