"""The loading warp: it runs ahead of the consumers, across tiles, as far as the ring allows."""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.hopper import mbarrier, tma

from triton_mm.kernels.hopper.ring import Ring, advance
from triton_mm.kernels.hopper.schedule import Schedule, origin, shared_tiles, slice_of
from triton_mm.kernels.overlap import admit_next_kernel, await_earlier_kernels

# Gluon cannot prefetch through a descriptor, so the PTX names the kernel's parameter. One takes up seven parameters.
_PREFETCH = """{{
    .reg .pred elected;
    .reg .b64 desc;
    elect.sync _|elected, 0xffffffff;
    mov.b64 desc, hopper_matmul_param_{parameter};
    cvta.param.u64 desc, desc;
    @elected cp.async.bulk.prefetch.tensor.3d.L2.global.tile [desc, {{$3, $2, $1}}];
    mov.b32 $0, 0;
}}"""
_FETCH_DESCRIPTORS = gl.constexpr("""{
    .reg .b64 desc;
    mov.b64 desc, hopper_matmul_param_0;
    cvta.param.u64 desc, desc;
    prefetch.tensormap [desc];
    mov.b64 desc, hopper_matmul_param_7;
    cvta.param.u64 desc, desc;
    prefetch.tensormap [desc];
    mov.b32 $0, 0;
}""")
_PREFETCH_A = gl.constexpr(_PREFETCH.format(parameter=0))
_PREFETCH_B = gl.constexpr(_PREFETCH.format(parameter=7))


@gluon.jit
def load(
    ring: Ring, schedule: Schedule, a_desc: tma.tensor_descriptor, b_desc: tma.tensor_descriptor,
    prefetch: gl.tensor, lead: gl.tensor, CONFIG: gl.constexpr,
) -> None:  # fmt: skip
    gl.inline_asm_elementwise(_FETCH_DESCRIPTORS, "=r", [], gl.int32, is_pure=False, pack=1)
    pid = gl.program_id(0)
    whole = gl.cdiv(gl.maximum(schedule.whole - pid, 0), gl.num_programs(0))
    first_shared, end_shared = shared_tiles(schedule)
    items = whole + gl.maximum(end_shared - first_shared, 0)
    roll = prefetch >= 1000
    prefetch = prefetch % 1000
    share_a, share_b = schedule.tiles_n << schedule.cut_n, schedule.tiles_m << schedule.cut_m
    stage, phase = 0, 1  # the first lap finds every stage drained
    for item in range(items):
        tile, first, end = pid + item * gl.num_programs(0), 0, schedule.steps
        if item >= whole:
            first, end = slice_of(schedule, first_shared + item - whole)
            tile = schedule.whole + first_shared + item - whole
        batch, row, col = origin(schedule, tile, CONFIG.block_m, CONFIG.block_n)

        if item == 0:
            if lead == 0:
                admit_next_kernel()
            # Programs that need the same strip of A or B each prefetch other steps of it.
            last = gl.minimum(first + prefetch, end)
            for step in range(first + col // CONFIG.block_n, last, schedule.tiles_n << schedule.cut_n):
                for strip in gl.static_range(CONFIG.strips):
                    at = _place(a_desc, batch, row + strip * CONFIG.rows, step * CONFIG.block_k, CONFIG.a_transposed)
                    _prefetch(a_desc, at, _PREFETCH_A)
            for step in range(first + row // CONFIG.block_m, last, schedule.tiles_m << schedule.cut_m):
                _prefetch(b_desc, _place(b_desc, batch, step * CONFIG.block_k, col, CONFIG.b_transposed), _PREFETCH_B)
            await_earlier_kernels()

        next_a = gl.where(roll & (share_a > 1), first + col // CONFIG.block_n, -1)
        next_b = gl.where(roll & (share_b > 1), first + row // CONFIG.block_m, -1)
        last_call = gl.where(item == items - 1, gl.maximum(end - lead, first), -1)
        for step in range(first, end):
            k = step * CONFIG.block_k
            filled = ring.filled.index(stage)
            mbarrier.wait(ring.drained.index(stage), phase)
            mbarrier.expect(filled, CONFIG.strips * a_desc.block_type.nbytes + b_desc.block_type.nbytes)
            for strip in gl.static_range(CONFIG.strips):
                at = _place(a_desc, batch, row + strip * CONFIG.rows, k, CONFIG.a_transposed)
                tma.async_copy_global_to_shared(a_desc, at, filled, ring.a.index(stage * CONFIG.strips + strip))
            at = _place(b_desc, batch, k, col, CONFIG.b_transposed)
            tma.async_copy_global_to_shared(b_desc, at, filled, ring.b.index(stage))
            stage, phase = advance(ring, stage, phase)
            if step == next_a and step + prefetch < end:
                next_a += share_a
                for strip in gl.static_range(CONFIG.strips):
                    ahead = _place(
                        a_desc, batch, row + strip * CONFIG.rows, k + prefetch * CONFIG.block_k, CONFIG.a_transposed
                    )
                    _prefetch(a_desc, ahead, _PREFETCH_A)
            if step == next_b and step + prefetch < end:
                next_b += share_b
                _prefetch(
                    b_desc, _place(b_desc, batch, k + prefetch * CONFIG.block_k, col, CONFIG.b_transposed), _PREFETCH_B
                )
            if step == last_call:
                admit_next_kernel()


@gluon.jit
def _place(
    desc: tma.tensor_descriptor, batch: gl.tensor, row: gl.tensor, col: gl.tensor, TRANSPOSED: gl.constexpr
) -> gl.tuple:
    batch = gl.minimum(batch, desc.shape[0] - 1)  # a broadcast operand has one matrix
    return (batch, col, row) if TRANSPOSED else (batch, row, col)


@gluon.jit
def _prefetch(desc: tma.tensor_descriptor, at: gl.tuple, PTX: gl.constexpr) -> None:
    COLS: gl.constexpr = desc.block_shape[2]
    COVERED: gl.constexpr = 1024 // desc.dtype.primitive_bitwidth  # one instruction takes 128 bytes of each row
    for col in gl.static_range(0, COLS, COVERED):
        gl.inline_asm_elementwise(PTX, "=r,r,r,r", [at[0], at[1], at[2] + col], gl.int32, is_pure=False, pack=1)
