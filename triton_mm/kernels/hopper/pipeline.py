"""Warp specialisation: one warp only loads, with TMA, and up to three groups of four warps only multiply and store.

They meet at a ring of stages in shared memory. No warp does two jobs, so the tensor cores never wait for an address to
be worked out, and the loads for the next tile are under way while this one is stored.
"""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.hopper import fence_async_shared, tma

from triton_mm.kernels.hopper.consumer import consume
from triton_mm.kernels.hopper.loader import load
from triton_mm.kernels.hopper.output import Output
from triton_mm.kernels.hopper.ring import Ring, allocate_barriers, allocate_blocks
from triton_mm.kernels.hopper.schedule import Schedule
from triton_mm.kernels.overlap import instruction

_SIZES = ["m", "n", "ahead", *Schedule._fields]


@gluon.jit(do_not_specialize=_SIZES)
def hopper_matmul(
    a_desc: tma.tensor_descriptor, b_desc: tma.tensor_descriptor, c_desc: tma.tensor_descriptor,
    c: gl.tuple, partial_ptr: gl.tensor, fusion: gl.tuple, m: gl.tensor, n: gl.tensor,
    ahead: gl.tensor, tiles_m: gl.tensor, tiles_n: gl.tensor, group: gl.tensor, steps: gl.tensor,
    first: gl.tensor, cut_m: gl.tensor, cut_n: gl.tensor,
    whole: gl.tensor, shared: gl.tensor, span: gl.tensor, quota: gl.tensor, slices: gl.tensor,
    CONFIG: gl.constexpr, EDITS: gl.constexpr, OVERLAP: gl.constexpr,
) -> None:  # fmt: skip
    schedule = Schedule(tiles_m, tiles_n, group, steps, first, cut_m, cut_n, whole, shared, span, quota, slices)
    output = Output(c_desc, c, partial_ptr, fusion, m, n)
    ring = Ring(
        allocate_blocks(a_desc, CONFIG.stages * CONFIG.strips),
        allocate_blocks(b_desc, CONFIG.stages),
        allocate_barriers(CONFIG.stages, 1),
        allocate_barriers(CONFIG.stages, CONFIG.strips << CONFIG.paired),
    )
    turns = allocate_barriers(2, 1) if CONFIG.alternate else 0
    fence_async_shared()
    if CONFIG.paired:  # each program's barriers must exist before the other signals them
        instruction("fence.mbarrier_init.release.cluster; barrier.cluster.arrive.relaxed; barrier.cluster.wait;")

    # The last two lists give each further role its warps and its registers. The first role gets what is left.
    if CONFIG.consumers == 1:
        gl.warp_specialize(
            [
                (consume, (ring, schedule, output, _staging(output, CONFIG), turns, gl.constexpr(0), CONFIG)),
                (load, (ring, schedule, a_desc, b_desc, ahead, CONFIG)),
            ],
            [1],
            [40],
        )
    elif CONFIG.consumers == 2:
        gl.warp_specialize(
            [
                (consume, (ring, schedule, output, _staging(output, CONFIG), turns, gl.constexpr(0), CONFIG)),
                (consume, (ring, schedule, output, _staging(output, CONFIG), turns, gl.constexpr(1), CONFIG)),
                (load, (ring, schedule, a_desc, b_desc, ahead, CONFIG)),
            ],
            [4, 1],
            [232, 40],
        )
    else:
        gl.warp_specialize(
            [
                (consume, (ring, schedule, output, _staging(output, CONFIG), turns, gl.constexpr(0), CONFIG)),
                (consume, (ring, schedule, output, _staging(output, CONFIG), turns, gl.constexpr(1), CONFIG)),
                (consume, (ring, schedule, output, _staging(output, CONFIG), turns, gl.constexpr(2), CONFIG)),
                (load, (ring, schedule, a_desc, b_desc, ahead, CONFIG)),
            ],
            [4, 4, 1],
            [160, 160, 32],
        )


@gluon.jit
def _staging(output: Output, CONFIG: gl.constexpr) -> gl.shared_memory_descriptor:
    DTYPE: gl.constexpr = output.c[0].dtype.element_ty
    LAYOUT: gl.constexpr = gl.NVMMASharedLayout.get_default_for([1, CONFIG.rows, CONFIG.chunk_n], DTYPE)
    if CONFIG.store == "direct":
        return 0
    else:  # noqa: RET505  (Triton compiles what follows a return)
        return gl.allocate_shared_memory(DTYPE, [CONFIG.store_buffers, 1, CONFIG.rows, CONFIG.chunk_n], LAYOUT)
