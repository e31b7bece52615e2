"""A consumer: four warps that multiply the ring's stages with asynchronous wgmma, and store the result."""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.hopper import mbarrier, tma, warpgroup_mma, warpgroup_mma_wait

from triton_mm.kernels.hopper.output import Output, finish, split_columns, store_all, store_chunk, store_partial
from triton_mm.kernels.hopper.ring import Ring, advance, as_matrix
from triton_mm.kernels.hopper.schedule import Schedule, origin, shared_tiles, slice_of, slot_of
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
        if CONFIG.defer:
            stage, phase = _whole_tiles_with_late_stores(ring, schedule, output, staging, WHO, CONFIG)
        else:
            stage, phase = _whole_tiles(ring, schedule, output, staging, WHO, CONFIG)
        first_shared, end_shared = shared_tiles(schedule)
        for tile in range(first_shared, end_shared):
            first, end = slice_of(schedule, tile)
            _, row, _ = origin(schedule, schedule.whole + tile, CONFIG.block_m, CONFIG.block_n)
            acc, stage, phase = _multiply(ring, _zeros(ring, CONFIG), stage, phase, 0, end - first, WHO, CONFIG)
            store_partial(output, acc, slot_of(schedule, tile), row, WHO * CONFIG.rows, CONFIG)
    if CONFIG.store == "tma":
        tma.store_wait(0)


@gluon.jit
def _whole_tiles(
    ring: Ring, schedule: Schedule, output: Output, staging: gl.shared_memory_descriptor,
    WHO: gl.constexpr, CONFIG: gl.constexpr,
) -> gl.tuple:  # fmt: skip
    stage, phase = 0, 0
    for tile in range(gl.program_id(0), schedule.whole, gl.num_programs(0)):
        batch, row, col = origin(schedule, tile, CONFIG.block_m, CONFIG.block_n)
        acc, stage, phase = _multiply(ring, _zeros(ring, CONFIG), stage, phase, 0, schedule.steps, WHO, CONFIG)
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
    tile = gl.program_id(0)
    if tile < schedule.whole:
        batch, row, col = origin(schedule, tile, CONFIG.block_m, CONFIG.block_n)
        at = batch, row + WHO * CONFIG.rows, col
        acc, stage, phase = _multiply(ring, _zeros(ring, CONFIG), stage, phase, 0, schedule.steps, WHO, CONFIG)
        for following in range(tile + gl.num_programs(0), schedule.whole, gl.num_programs(0)):
            chunks = finish(output, acc, at[1], at[2], CONFIG)
            acc = _zeros(ring, CONFIG)
            for step in gl.static_range(CHUNKS):
                acc, stage, phase = _step(ring, acc, stage, phase, step, WHO, CONFIG)
                store_chunk(output, staging, chunks[step], at, step, CONFIG)
            batch, row, col = origin(schedule, following, CONFIG.block_m, CONFIG.block_n)
            at = batch, row + WHO * CONFIG.rows, col
            acc, stage, phase = _multiply(ring, acc, stage, phase, CHUNKS, schedule.steps, WHO, CONFIG)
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
        at = origin(schedule, tile, CONFIG.block_m, CONFIG.block_n)
        position %= 2 * STAGES
        mbarrier.wait(turns.index(WHO), lap)
        acc, stage, phase = _zeros(ring, CONFIG), position % STAGES, position // STAGES
        for step in range(schedule.steps):
            acc, stage, phase = _step(ring, acc, stage, phase, step, 0, CONFIG)
        mbarrier.arrive(turns.index(1 - WHO))
        store_all(output, staging, _drain(ring, acc, stage, CONFIG), at, CONFIG)
        position += 2 * schedule.steps
        lap ^= 1


@gluon.jit
def _multiply(
    ring: Ring, acc: gl.tensor, stage: gl.tensor, phase: gl.tensor, first: gl.tensor, end: gl.tensor,
    STRIP: gl.constexpr, CONFIG: gl.constexpr,
) -> gl.tuple:  # fmt: skip
    for step in range(first, end):
        acc, stage, phase = _step(ring, acc, stage, phase, step, STRIP, CONFIG)
    return _drain(ring, acc, stage, CONFIG), stage, phase


@gluon.jit
def _step(
    ring: Ring, acc: gl.tensor, stage: gl.tensor, phase: gl.tensor, step: gl.tensor,
    STRIP: gl.constexpr, CONFIG: gl.constexpr,
) -> gl.tuple:  # fmt: skip
    a = as_matrix(ring.a.index(stage * CONFIG.strips + STRIP), CONFIG.a_transposed)
    b = as_matrix(ring.b.index(stage), CONFIG.b_transposed)
    mbarrier.wait(ring.filled.index(stage), phase)
    if CONFIG.promote:
        # fp8 tensor cores keep about 14 bits of a sum, so each step's sum moves to an ordinary float32 one.
        if CONFIG.block_n == 256:  # there are registers for only half a step's sum
            HALF: gl.constexpr = gl.NVMMADistributedLayout([3, 0], [4, 1], [16, 128, 32])
            left, right = split_columns(acc, 128)
            left, right = gl.convert_layout(left, HALF), gl.convert_layout(right, HALF)
            left += _product(a, b.slice(0, 128, dim=1), CONFIG)
            part = _product(a, b.slice(128, 128, dim=1), CONFIG)
            mbarrier.arrive(ring.drained.index(stage))
            joined = gl.join(left, right + part).permute([0, 2, 1]).reshape(acc.shape)
            acc = gl.convert_layout(joined, acc.type.layout, assert_trivial=True)
        else:
            part = _product(a, b, CONFIG)
            mbarrier.arrive(ring.drained.index(stage))
            acc += part
    else:
        # This step's wgmma stays in flight. Waiting for the one before it frees the stage before.
        acc = warpgroup_mma_wait(1, deps=[warpgroup_mma(a, b, acc, use_acc=step > 0, is_async=True)])
        mbarrier.arrive(ring.drained.index(_before(ring, stage)), pred=step > 0)
    stage, phase = advance(ring, stage, phase)
    return acc, stage, phase


@gluon.jit
def _product(a: gl.shared_memory_descriptor, b: gl.shared_memory_descriptor, CONFIG: gl.constexpr) -> gl.tensor:
    WIDTH: gl.constexpr = min(CONFIG.block_n, 128)
    unused = gl.zeros([CONFIG.rows, WIDTH], gl.float32, gl.NVMMADistributedLayout([3, 0], [4, 1], [16, WIDTH, 32]))
    return warpgroup_mma_wait(0, deps=[warpgroup_mma(a, b, unused, use_acc=False, is_async=True)])


@gluon.jit
def _drain(ring: Ring, acc: gl.tensor, stage: gl.tensor, CONFIG: gl.constexpr) -> gl.tensor:
    if not CONFIG.promote:
        acc = warpgroup_mma_wait(0, deps=[acc])
        mbarrier.arrive(ring.drained.index(_before(ring, stage)))
    return acc


@gluon.jit
def _before(ring: Ring, stage: gl.tensor) -> gl.tensor:
    return gl.where(stage == 0, ring.b.shape[0], stage) - 1


@gluon.jit
def _zeros(ring: Ring, CONFIG: gl.constexpr) -> gl.tensor:
    DEPTH: gl.constexpr = 256 // ring.a.dtype.primitive_bitwidth
    WIDTH: gl.constexpr = min(CONFIG.block_n, 128 if ring.a.dtype == gl.int8 else 256)  # the widest that Triton emits
    LAYOUT: gl.constexpr = gl.NVMMADistributedLayout([3, 0], [4, 1], [16, WIDTH, DEPTH])
    return gl.zeros([CONFIG.rows, CONFIG.block_n], gl.int32 if ring.a.dtype == gl.int8 else gl.float32, LAYOUT)
