"""The loading warp: it runs ahead of the consumers, across tiles, as far as the ring allows."""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.hopper import mbarrier, tma

from triton_mm.kernels.hopper import ptx_edits
from triton_mm.kernels.hopper.prefetch import fetch_descriptors, place, prefetch_a, prefetch_b
from triton_mm.kernels.hopper.ring import Ring, advance
from triton_mm.kernels.hopper.schedule import Schedule, origin, shared_tiles, slice_of, this_cluster
from triton_mm.kernels.overlap import admit_next_kernel, await_earlier_kernels, instruction

_BEGIN_A, _BEGIN_B, _END = map(gl.constexpr, (ptx_edits.BEGIN_A, ptx_edits.BEGIN_B, ptx_edits.END))


@gluon.jit
def load(
    ring: Ring, schedule: Schedule, a_desc: tma.tensor_descriptor, b_desc: tma.tensor_descriptor,
    ahead: gl.tensor, CONFIG: gl.constexpr,
) -> None:  # fmt: skip
    fetch_descriptors()
    cluster, clusters = this_cluster(CONFIG)
    whole = gl.cdiv(gl.maximum(schedule.whole - cluster, 0), clusters)
    first_shared, end_shared = shared_tiles(schedule, cluster)
    items = whole + gl.maximum(end_shared - first_shared, 0)
    stage, phase = 0, 1  # the first lap finds every stage drained
    for item in range(items):
        tile, first, end = cluster + item * clusters, 0, schedule.steps
        if item >= whole:
            first, end = slice_of(schedule, cluster, first_shared + item - whole)
            tile = schedule.whole + first_shared + item - whole
        at = origin(schedule, tile, CONFIG)

        # The programs that read the same strip of A or B take turns, step by step, to prefetch it into L2.
        readers_a, readers_b = schedule.tiles_n * CONFIG.cluster_n, schedule.tiles_m * CONFIG.cluster_m
        turn_a, turn_b = first + at[2] // CONFIG.block_n, first + at[1] // CONFIG.block_m
        if item == 0:
            for step in range(turn_a, gl.minimum(first + ahead, end), readers_a):
                prefetch_a(a_desc, at, step, CONFIG)
            for step in range(turn_b, gl.minimum(first + ahead, end), readers_b):
                prefetch_b(b_desc, at, step, CONFIG)
            await_earlier_kernels()

        last_call = gl.where(item == items - 1, gl.maximum(end - 2 * CONFIG.stages, first), -1)
        for step in range(first, end):
            _fill(ring, stage, phase, a_desc, b_desc, at, step, CONFIG)
            stage, phase = advance(ring, stage, phase)
            if CONFIG.small and ahead > 0 and step + ahead < end:
                if step == turn_a and readers_a > 1:
                    prefetch_a(a_desc, at, step + ahead, CONFIG)
                    turn_a += readers_a
                if step == turn_b and readers_b > 1:
                    prefetch_b(b_desc, at, step + ahead, CONFIG)
                    turn_b += readers_b
            if step == last_call:
                admit_next_kernel()

    if CONFIG.paired:
        # The partner signals this program's barriers, so they must outlive its last signal.
        for _ in range(CONFIG.stages):
            mbarrier.wait(ring.drained.index(stage), phase)
            stage, phase = advance(ring, stage, phase)


@gluon.jit
def _fill(
    ring: Ring, stage: gl.tensor, phase: gl.tensor, a_desc: tma.tensor_descriptor, b_desc: tma.tensor_descriptor,
    at: gl.tuple, step: gl.tensor, CONFIG: gl.constexpr,
) -> None:  # fmt: skip
    batch, row, col = at
    k, filled = step * CONFIG.block_k, ring.filled.index(stage)
    # A pair's programs take turns to copy the operand that they share, for both of them.
    my_turn = (step ^ gl.program_id(0)) & 1 == 0
    mbarrier.wait(ring.drained.index(stage), phase)
    mbarrier.expect(filled, CONFIG.stage_bytes)
    instruction(_BEGIN_A)
    for strip in gl.static_range(CONFIG.strips):
        source = place(a_desc, batch, row + strip * CONFIG.rows, k, CONFIG.a_transposed)
        target = ring.a.index(stage * CONFIG.strips + strip)
        tma.async_copy_global_to_shared(a_desc, source, filled, target, pred=my_turn | (CONFIG.cluster_n == 1))
    instruction(_END)
    instruction(_BEGIN_B)
    source = place(b_desc, batch, k, col, CONFIG.b_transposed)
    tma.async_copy_global_to_shared(b_desc, source, filled, ring.b.index(stage), pred=my_turn | (CONFIG.cluster_m == 1))
    instruction(_END)
