"""Prefetching into L2 through TMA descriptors. Gluon cannot say it, so the PTX names the kernel's parameters."""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.hopper import tma

from triton_mm.kernels.overlap import instruction

_WITH_DESCRIPTOR = """{{
    .reg .pred elected;
    .reg .b64 desc;
    elect.sync _|elected, 0xffffffff;
    mov.b64 desc, hopper_matmul_param_{parameter};
    cvta.param.u64 desc, desc;
    @elected {instruction};
}}"""
_PARAMETERS = 0, 7  # of A and B: a descriptor brings three sizes and three strides along
_DESCRIPTORS = gl.constexpr(
    "".join(_WITH_DESCRIPTOR.format(parameter=each, instruction="prefetch.tensormap [desc]") for each in _PARAMETERS)
)
_BOX = "cp.async.bulk.prefetch.tensor.3d.L2.global.tile [desc, {$3, $2, $1}]"
_BOX_OF_A, _BOX_OF_B = (gl.constexpr(_WITH_DESCRIPTOR.format(parameter=each, instruction=_BOX)) for each in _PARAMETERS)


@gluon.jit
def place(
    desc: tma.tensor_descriptor, batch: gl.tensor, row: gl.tensor, col: gl.tensor, TRANSPOSED: gl.constexpr
) -> gl.tuple:
    """An element's coordinates in a descriptor."""
    batch = gl.minimum(batch, desc.shape[0] - 1)  # a broadcast operand has one matrix
    return (batch, col, row) if TRANSPOSED else (batch, row, col)


@gluon.jit
def fetch_descriptors() -> None:
    instruction(_DESCRIPTORS)


@gluon.jit
def prefetch_a(desc: tma.tensor_descriptor, at: gl.tuple, step: gl.tensor, CONFIG: gl.constexpr) -> None:
    for strip in gl.static_range(CONFIG.strips):
        row = at[1] + strip * CONFIG.rows
        _prefetch(desc, place(desc, at[0], row, step * CONFIG.block_k, CONFIG.a_transposed), _BOX_OF_A)


@gluon.jit
def prefetch_b(desc: tma.tensor_descriptor, at: gl.tuple, step: gl.tensor, CONFIG: gl.constexpr) -> None:
    _prefetch(desc, place(desc, at[0], step * CONFIG.block_k, at[2], CONFIG.b_transposed), _BOX_OF_B)


@gluon.jit
def _prefetch(desc: tma.tensor_descriptor, at: gl.tuple, PTX: gl.constexpr) -> None:
    COLS: gl.constexpr = desc.block_shape[2]
    COVERED: gl.constexpr = 1024 // desc.dtype.primitive_bitwidth  # one instruction takes 128 bytes of each row
    for col in gl.static_range(0, COLS, COVERED):
        gl.inline_asm_elementwise(PTX, "=r,r,r,r", [at[0], at[1], at[2] + col], gl.int32, is_pure=False, pack=1)
