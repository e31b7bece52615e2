"""What Hopper can do and Gluon cannot say, added to the kernel's PTX before it is assembled.

*Narrow tiles.* Gluon's tensors are powers of two, but wgmma takes every multiple of 8. The kernel is written for a
power of two, the columns beyond the tile are cut from each wgmma, and the blocks of B move up to close the gaps.

*Any width.* The width is part of the instruction, so the loop over K is repeated once for each. It is a few lines long,
and in return one binary has the tile that just fills the card, whatever the shape.

Each edit must find what it expects. If it does not, the kernel fails to compile, and `matmul` uses the DSL kernels.
"""

import re
from collections.abc import Callable

from triton_mm.errors import CompileError
from triton_mm.kernels.hopper.config import Config
from triton_mm.kernels.hopper.footprint import WIDTH_STEP

# The kernel leaves these marks. They are not PTX, so a kernel that missed its edits does not assemble.
ADDRESS, MOVE_B, EACH_WIDTH, END = "address_of $0;", "move_b $1;", "each_width $1;", "end_of_loop;"

_ADDRESS = r"(?s)(?:@%p\d+ )?mbarrier\.inval\S+ \[([^\]]+)\];(.*?)address_of (%r\d+);"
_WAITS = r"(fence\.proxy|bar\.sync|bar\.warp|barrier\.sync)[^;]*;"
_WGMMA = r"(wgmma\.mma_async\.sync\.aligned\.m64n)\d+(k\S+)\s+\{([^}]+)\}, (%rd\d+), (%rd\d+|moved)([^;]*);"
_LAST_WAIT = r"// wait for regs: ([^\n]+)\s+(?:\.loc[^\n]+\s+)?wgmma\.wait_group\.sync\.aligned 0;"

_MOVED = """{{
    .reg .b32 low, high;
    .reg .b64 moved;
    mov.b64 {{low, high}}, {descriptor};
    add.u32 low, low, {distance};
    mov.b64 moved, {{low, high}};
    {wgmma}
}}"""

# A cluster's barrier counts every thread, but only the first four warps run the kernel's opening lines.
_OTHER_WARPS_ARRIVE = """{
    .reg .pred other;
    .reg .b32 thread, programs;
    mov.u32 thread, %tid.x;
    mov.u32 programs, %cluster_nctarank;
    setp.ge.u32 other, thread, 128;
    setp.gt.and.u32 other, programs, 1, other;
    @other barrier.cluster.arrive.relaxed.aligned;
}"""


def edit(config: Config, ptx: str) -> str:
    ptx = _replace(_ADDRESS, lambda at: f"mov.u32 {at[3]}, {at[1]};" + re.sub(_WAITS, "", at[2]), ptx)
    ptx = _replace(r"\.entry [^{]+\{", lambda entry: entry[0] + _OTHER_WARPS_ARRIVE, ptx)
    if config.narrowed:
        ptx = _replace(r"(?s)move_b (\S+);(.*?wgmma\.commit_group)", lambda at: _move_b(at[2], at[1]), ptx)
    if config.any_width:
        ptx = _replace(r"(?s)each_width (\S+);(.*?)" + END, lambda at: _each_width(at[2], at[1], config.block_n), ptx)
    elif config.narrowed:
        ptx = _replace(_WGMMA, lambda at: _narrow(at, at[3].split(",")[: config.block_n // 2]), ptx)
    return ptx


def _move_b(ptx: str, distance: str) -> str:
    def move(at: re.Match[str]) -> str:
        return _MOVED.format(descriptor=at[5], distance=distance, wgmma=at[0].replace(at[5] + at[6], "moved" + at[6]))

    return _replace(_WGMMA, move, ptx)


def _narrow(wgmma: re.Match[str], sums: list[str]) -> str:
    """A thread holds one sum for every two columns."""
    return f"{wgmma[1]}{2 * len(sums)}{wgmma[2]} {{{','.join(sums)}}}, {wgmma[4]}, {wgmma[5]}{wgmma[6]};"


def _each_width(loop: str, width: str, widest: int) -> str:
    # The line tables name these labels, so they must stand once, outside any braces.
    line_labels = "".join(re.findall(r"\$L__tmp\d+:\n", loop))
    loop = re.sub(r"\$L__tmp\d+:\n", "", loop)
    if re.findall(r"(\$L__BB\w+)[:;]", loop) != re.findall(r"(\$L__BB\w+):", loop)[:1] * 2:  # a label, and a jump back
        raise CompileError("this Triton scatters the Hopper kernel's loop over K, so it cannot be repeated.")
    opening, label, rest = loop.partition("$L__BB")
    loop = label + rest
    widths = range(WIDTH_STEP, widest + 1, WIDTH_STEP)
    copies = "".join(f"width_{each}: {{\n{_for_width(loop, each)}\n}}\nbra.uni done;\n" for each in widths)
    return f"""
{line_labels}{opening}{{
    .reg .b32 choice;
    div.u32 choice, {width}, {WIDTH_STEP};
    sub.u32 choice, choice, 1;
    widths: .branchtargets {", ".join(f"width_{each}" for each in widths)};
    brx.idx.uni choice, widths;
    {copies}
    done:
}}"""


def _for_width(loop: str, width: int) -> str:
    """Each copy sums in registers of its own. If they shared them, the assembler would make every wgmma wait."""
    sums = [f"sum{index}" for index in range(width // 2)]

    def hand_over(wait: re.Match[str]) -> str:
        return wait[0] + "".join(f"mov.b32 {to}, {own};" for to, own in zip(wait[1].split(","), sums, strict=False))

    loop = _replace(_LAST_WAIT, hand_over, _replace(_WGMMA, lambda at: _narrow(at, sums), loop))
    return f".reg .b32 sum<{len(sums)}>;" + "".join(f"mov.b32 {each}, 0;" for each in sums) + loop


def _replace(pattern: str, replacement: Callable[[re.Match[str]], str], ptx: str) -> str:
    edited, count = re.subn(pattern, replacement, ptx)
    if not count:
        raise CompileError(f"this Triton's PTX for the Hopper kernel has nothing like {pattern}")
    return edited
