"""A consumer: four warps that multiply the ring's stages with asynchronous wgmma, and store the result."""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.hopper import mbarrier, tma

from triton_mm.kernels.hopper.multiply import empty_sum, finish_steps, multiply_steps, start_step
from triton_mm.kernels.hopper.output import Output, finish, store_all, store_chunk, store_partial
from triton_mm.kernels.hopper.ring import Ring
from triton_mm.kernels.hopper.schedule import Schedule, origin, shared_tiles, slice_of, slot_of, this_cluster
from triton_mm.kernels.overlap import await_earlier_kernels


@gluon.jit
def consume(
    ring: Ring, schedule: Schedule, output: Output, staging: gl.shared_memory_descriptor,
    turns: gl.shared_memory_descriptor, WHO: gl.constexpr, CONFIG: gl.constexpr,
) -> None:  # fmt: skip
    await_earlier_kernels()
    if CONFIG.alternate:
        _alternate(ring, schedule, output, staging, turns, WHO, CONFIG)
    else:
        if CONFIG.late_stores:
            stage, phase = _whole_tiles_with_late_stores(ring, schedule, output, staging, WHO, CONFIG)
        else:
            stage, phase = _whole_tiles(ring, schedule, output, staging, WHO, CONFIG)
        cluster = this_cluster(CONFIG)[0]
        first_shared, end_shared = shared_tiles(schedule, cluster)
        for tile in range(first_shared, end_shared):
            first, end = slice_of(schedule, cluster, tile)
            row = origin(schedule, schedule.whole + tile, CONFIG)[1] + WHO * CONFIG.rows
            acc, stage, phase = multiply_steps(ring, empty_sum(ring, CONFIG), stage, phase, 0, end - first, WHO, CONFIG)
            store_partial(output, acc, slot_of(schedule, cluster, tile), row, WHO * CONFIG.rows, CONFIG)
    if CONFIG.store == "tma":
        tma.store_wait(0)


@gluon.jit
def _whole_tiles(
    ring: Ring, schedule: Schedule, output: Output, staging: gl.shared_memory_descriptor,
    WHO: gl.constexpr, CONFIG: gl.constexpr,
) -> gl.tuple:  # fmt: skip
    stage, phase = 0, 0
    cluster, clusters = this_cluster(CONFIG)
    for tile in range(cluster, schedule.whole, clusters):
        batch, row, col = origin(schedule, tile, CONFIG)
        acc, stage, phase = multiply_steps(ring, empty_sum(ring, CONFIG), stage, phase, 0, schedule.steps, WHO, CONFIG)
        store_all(output, staging, acc, (batch, row + WHO * CONFIG.rows, col), CONFIG)
    return stage, phase


@gluon.jit
def _whole_tiles_with_late_stores(
    ring: Ring, schedule: Schedule, output: Output, staging: gl.shared_memory_descriptor,
    WHO: gl.constexpr, CONFIG: gl.constexpr,
) -> gl.tuple:  # fmt: skip
    """A finished tile waits in registers, rounded to half the size, and leaves during the next tile's first steps."""
    CHUNKS: gl.constexpr = CONFIG.block_n // CONFIG.chunk_n
    stage, phase = 0, 0
    tile, clusters = this_cluster(CONFIG)
    if tile < schedule.whole:
        batch, row, col = origin(schedule, tile, CONFIG)
        at = batch, row + WHO * CONFIG.rows, col
        acc, stage, phase = multiply_steps(ring, empty_sum(ring, CONFIG), stage, phase, 0, schedule.steps, WHO, CONFIG)
        for following in range(tile + clusters, schedule.whole, clusters):
            chunks = finish(output, acc, at[1], at[2], CONFIG)
            acc = empty_sum(ring, CONFIG)
            for step in gl.static_range(CHUNKS):
                acc, stage, phase = start_step(ring, acc, stage, phase, step, WHO, CONFIG)
                store_chunk(output, staging, chunks[step], at, step, CONFIG)
            batch, row, col = origin(schedule, following, CONFIG)
            at = batch, row + WHO * CONFIG.rows, col
            acc, stage, phase = multiply_steps(ring, acc, stage, phase, CHUNKS, schedule.steps, WHO, CONFIG)
        store_all(output, staging, acc, at, CONFIG)
    return stage, phase


@gluon.jit
def _alternate(
    ring: Ring, schedule: Schedule, output: Output, staging: gl.shared_memory_descriptor,
    turns: gl.shared_memory_descriptor, WHO: gl.constexpr, CONFIG: gl.constexpr,
) -> None:  # fmt: skip
    """Two consumers take every other tile, so that one multiplies while the other finishes and stores."""
    STAGES: gl.constexpr = ring.b.shape[0]
    position, lap = WHO * schedule.steps, 1 - WHO
    for tile in range(gl.program_id(0) + WHO * gl.num_programs(0), schedule.whole, 2 * gl.num_programs(0)):
        at = origin(schedule, tile, CONFIG)
        position %= 2 * STAGES
        mbarrier.wait(turns.index(WHO), lap)
        acc, stage, phase = empty_sum(ring, CONFIG), position % STAGES, position // STAGES
        for step in range(schedule.steps):
            acc, stage, phase = start_step(ring, acc, stage, phase, step, 0, CONFIG)
        mbarrier.arrive(turns.index(1 - WHO))
        store_all(output, staging, finish_steps(ring, acc, stage, CONFIG), at, CONFIG)
        position += 2 * schedule.steps
        lap ^= 1
