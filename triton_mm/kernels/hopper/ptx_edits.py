"""Two things that Hopper can do and Gluon 3.6 cannot say, added to the kernel's PTX before it is assembled.

*Pairs.* Two programs of a cluster share one operand, and one TMA copy fills the shared memory of both. That saves a
quarter to a third of the reads from L2, which is what limits the smaller tiles.

*Any width.* Gluon's tensors are powers of two, but wgmma takes every multiple of 8. The kernel is written for the next
power of two, and the columns beyond the tile are cut from each wgmma and from the copies that feed it.

Each edit must find what it expects. If it does not, the kernel fails to compile, and `matmul` uses the DSL kernels.
"""

import re
from collections.abc import Callable

from triton_mm.errors import CompileError
from triton_mm.kernels.hopper.config import Config

# The loading warp puts these around its copies. They are not PTX, so a kernel that missed its edits does not assemble.
BEGIN_A, BEGIN_B, END = "copies_of_a;", "copies_of_b;", "end_of_copies;"

_COPY = r"(@%p\d+ cp\.async\.bulk\.tensor\.3d)\.shared::\w+(\.global\.mbarrier::complete_tx::bytes)( [^;]+);"
_ARRIVE = r"(@%p\d+) mbarrier\.arrive\.shared(?:::cta)?\.b64 _, \[([^\]]+)\];"
_WGMMA = r"(wgmma\.mma_async\.sync\.aligned\.m64n)\d+(k\S+\s+\{)([^}]+)\}"

_ARRIVE_AT_PARTNER = """{{
    .reg .b32 partner, address;
    mov.u32 partner, %cluster_ctarank;
    xor.b32 partner, partner, 1;
    mov.u32 address, {address};
    mapa.shared::cluster.u32 address, address, partner;
    {predicate} mbarrier.arrive.shared::cluster.b64 _, [address];
}}"""

# A cluster's barrier counts every thread, but only the first four warps run the kernel's opening lines.
_OTHER_WARPS_ARRIVE = """{
    .reg .pred other;
    .reg .b32 thread;
    mov.u32 thread, %tid.x;
    setp.ge.u32 other, thread, 128;
    @other barrier.cluster.arrive.relaxed.aligned;
}"""


def edit(config: Config, ptx: str) -> str:
    ptx = _edit_copies(ptx, BEGIN_A, multicast=config.cluster_n == 2, keep=None)
    ptx = _edit_copies(ptx, BEGIN_B, multicast=config.cluster_m == 2, keep=config.b_copies)
    if config.paired:
        # A stage is free once the consumers of both programs have drained it.
        ptx = _replace(_ARRIVE, lambda at: at[0] + _ARRIVE_AT_PARTNER.format(predicate=at[1], address=at[2]), ptx)
        ptx = _replace(r"\.entry [^{]+\{", lambda entry: entry[0] + _OTHER_WARPS_ARRIVE, ptx)
    if config.block_n != config.padded_n:
        registers = config.block_n // 2
        ptx = _replace(
            _WGMMA, lambda at: f"{at[1]}{config.block_n}{at[2]}{','.join(at[3].split(',')[:registers])}}}", ptx
        )
    return ptx


def _edit_copies(ptx: str, begin: str, multicast: bool, keep: int | None) -> str:
    def edit_region(region: re.Match[str]) -> str:
        seen = 0

        def edit_copy(copy: re.Match[str]) -> str:
            nonlocal seen
            seen += 1
            if keep is not None and seen > keep:
                return ""
            return f"{copy[1]}.shared::cluster{copy[2]}.multicast::cluster{copy[3]}, 3;" if multicast else copy[0]

        if re.search(r"\bbra\b", region[1]):
            raise CompileError("this Triton branches between the Hopper kernel's copies, so they cannot be edited.")
        return _replace(_COPY, edit_copy, region[1])

    return _replace(f"(?s){begin}(.*?){END}", edit_region, ptx)


def _replace(pattern: str, replacement: Callable[[re.Match[str]], str], ptx: str) -> str:
    edited, count = re.subn(pattern, replacement, ptx)
    if not count:
        raise CompileError(f"this Triton's PTX for the Hopper kernel has nothing like {pattern}")
    return edited
