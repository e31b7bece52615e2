"""What is to be multiplied, as plain data, and the parsing of its parts from what people type."""

import re
from collections.abc import Iterable

from msgspec import Struct

from triton_mm.errors import InputError, suggest

# A kernel's compile-time parameters, by name: block_m, num_warps and so on.
Tile = dict[str, int | float | bool | str]
BLOCKS = ("block_m", "block_n", "block_k")

ITEMSIZE = {
    "float16": 2,
    "bfloat16": 2,
    "float32": 4,
    "float64": 8,
    "int8": 1,
    "int32": 4,
    "float8_e4m3fn": 1,
    "float8_e5m2": 1,
}
HALF_DTYPES = ("float16", "bfloat16")
FLOAT_DTYPES = (*HALF_DTYPES, "float32", "float64")
FP8_DTYPES = ("float8_e4m3fn", "float8_e5m2")
OPERAND_DTYPES = (*FLOAT_DTYPES, "int8", *FP8_DTYPES)
LAYOUTS = ("nn", "nt", "tn", "tt")
PRECISIONS = ("float32", "tf32")
ACTIVATIONS = ("relu", "gelu", "gelu_tanh", "silu")
SCALES = ("tensor", "row")
VIEWS = ("dense", "sliced", "offset")

_DTYPE_ALIASES = {
    "fp16": "float16",
    "half": "float16",
    "bf16": "bfloat16",
    "fp32": "float32",
    "float": "float32",
    "fp64": "float64",
    "double": "float64",
    "fp8": "float8_e4m3fn",
}


class Problem(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """C = activation(scale · A·B + bias), where A is m×k and B is k×n."""

    m: int
    n: int
    k: int
    dtype: str
    layout: str = "nn"
    precision: str = "float32"
    out_dtype: str | None = None  # None: see `c_dtype`
    batch: int = 1
    bias: bool = False
    activation: str | None = None
    scale: str | None = None
    view: str = "dense"  # "sliced": rows are padded. "offset": each matrix starts one element into its buffer
    values: str = "normal"  # how the operands are drawn

    def __post_init__(self) -> None:
        if min(self.m, self.n, self.k, self.batch) < 0:
            raise InputError(f"sizes cannot be negative: shape {self.m}x{self.n}x{self.k}, batch {self.batch}.")
        for what, value, choices in (
            ("dtype", self.dtype, OPERAND_DTYPES),
            ("layout", self.layout, LAYOUTS),
            ("precision", self.precision, PRECISIONS),
            ("activation", self.activation, ACTIVATIONS),
            ("scale", self.scale, SCALES),
            ("view", self.view, VIEWS),
        ):
            if value is not None and value not in choices:
                raise InputError(f'unknown {what} "{value}". {suggest(value, choices)}')
        if self.scale and ITEMSIZE[self.dtype] != 1:
            raise InputError(f"scales belong to int8 and fp8 operands, not to {self.dtype}.")
        allowed = ("int32",) if self.exact else FLOAT_DTYPES
        if self.c_dtype not in allowed:
            raise InputError(f"{self.dtype} operands cannot give {self.c_dtype}. Choose from: {', '.join(allowed)}.")
        if self.exact and self.activation not in (None, "relu"):
            raise InputError(f'an int32 result cannot take "{self.activation}". Scale the product to get floats.')

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.m, self.n, self.k

    @property
    def exact(self) -> bool:
        """Whether the whole computation is in integers."""
        return self.dtype == "int8" and not self.scale

    @property
    def c_dtype(self) -> str:
        """The dtype of C, and of the bias."""
        if self.out_dtype:
            return self.out_dtype
        if self.exact:
            return "int32"
        return "bfloat16" if ITEMSIZE[self.dtype] == 1 else self.dtype

    @property
    def fused(self) -> bool:
        return bool(self.bias or self.activation or self.scale)

    @property
    def flops(self) -> int:
        return 2 * self.batch * self.m * self.n * self.k

    @property
    def bytes(self) -> int:
        """The least that must cross the memory bus: each matrix once."""
        operands = (self.m + self.n) * self.k * ITEMSIZE[self.dtype]
        return self.batch * (operands + self.m * self.n * ITEMSIZE[self.c_dtype])

    @property
    def pitches(self) -> tuple[int, int, int]:
        """Bytes from one stored row to the next in dense A, B and C."""
        size = ITEMSIZE[self.dtype]
        a = self.k if self.layout[0] == "n" else self.m
        b = self.n if self.layout[1] == "n" else self.k
        return a * size, b * size, self.n * ITEMSIZE[self.c_dtype]

    @property
    def aligned(self) -> bool:
        """Whether every row of A, B and C starts on a 16-byte boundary, as TMA and wide loads need."""
        return self.view == "dense" and all(pitch % 16 == 0 for pitch in self.pitches)


def parse_choice(what: str, text: str, choices: Iterable[str]) -> str:
    choices = list(choices)
    word = text.strip().lower()
    if word not in choices:
        raise InputError(f'unknown {what} "{text}". {suggest(word, choices)}')
    return word


def parse_dtype(text: str) -> str:
    word = parse_choice("dtype", text.strip().lower().removeprefix("torch."), [*ITEMSIZE, *_DTYPE_ALIASES])
    return _DTYPE_ALIASES.get(word, word)


def parse_dims(what: str, text: str, form: str) -> tuple[int, ...]:
    """Reads "512x256x64" and its variants. `form` is what is expected, such as "MxNxK" or "ROWSxCOLS"."""
    parts = [part.strip() for part in re.split("[xX×*]", text.replace("\ufeff", ""))]
    count = form.count("x") + 1
    if len(parts) != count or not all(re.fullmatch("[0-9]{1,18}", part) for part in parts):
        example = "x".join(("128", "64", "32")[:count])
        raise InputError(f'malformed {what} "{text}". Write {form} in whole numbers, such as {example}.')
    return tuple(map(int, parts))


def parse_shape(text: str) -> tuple[int, int, int]:
    m, n, k = parse_dims("shape", text, "MxNxK")
    return m, n, k


def parse_tile(text: str) -> Tile:
    """Reads "BMxBNxBK", then any other parameters: "128x256x64:num_warps=8:num_stages=3"."""
    tile: Tile = {}
    for part in text.split(":"):
        if "=" in part:
            name, _, value = (word.strip() for word in part.partition("="))
            tile[name] = _parse_value(value)
            continue
        sizes = parse_dims("tile", part, "BMxBNxBK")
        if 0 in sizes:
            raise InputError(f'tile "{text}" has a side of 0. Every side must be at least 1.')
        tile.update(zip(BLOCKS, sizes, strict=True))
    return tile


def format_tile(tile: Tile) -> str:
    """The inverse of `parse_tile`."""
    if not all(name in tile for name in BLOCKS):
        return ":".join(f"{name}={value}" for name, value in tile.items())
    rest = (f"{name}={value}" for name, value in tile.items() if name not in BLOCKS)
    return ":".join(["x".join(str(tile[name]) for name in BLOCKS), *rest])


def _parse_value(text: str) -> int | float | bool | str:
    for number in (int, float):
        try:
            return number(text)
        except ValueError:
            continue
    return {"true": True, "false": False}.get(text.lower(), text)
