"""Reads a matrix as people print or save it, and works out how much the printing has rounded it."""

import codecs
import re
import sys
import unicodedata
from dataclasses import dataclass

import numpy as np

from triton_mm.errors import InputError

_NUMBER = re.compile(r"[+-]?(?:(?P<whole>\d*)(?:\.(?P<decimals>\d*))?(?<=[\d.])(?:[ed](?P<power>[+-]?\d{1,3}))?)f?")
_NOT_FINITE = re.compile(r"[+-]?(?:nan|inf|infinity)")
_DECIMAL_COMMA = re.compile(r"[+-]?\d+(?:,\d+)?(?:e[+-]?\d+)?|[+-]?(?:nan|inf|infinity)")
_LABEL = re.compile(r"^[^=:]*[=:]")  # "C = " or "row 3:"
_CALL = re.compile(r"[a-z_][\w.]*\(")  # "tensor(" or "np.array("
_KEYWORDS = re.compile(r",?\s*\b(?:dtype|device|grad_fn|requires_grad|shape)=(?:\([^)]*\)|[^,)]*)")
_COMMENT = re.compile(r"(?:#(?![\w/]+[!?]|n/a)|%|//).*")  # but not a spreadsheet's #DIV/0!
_LONE_IN_PARENTHESES = re.compile(r"(?<![^\s,;])\(([\d.]+)\)")  # a spreadsheet's minus
_COMMON_FACTOR = re.compile(r"\s*1\.0*e([+-]\d{1,3})\s*\*\s*")  # MATLAB's
_PLAIN = str.maketrans({"−": "-", "–": "-", '"': " ", "'": " ", "|": " ", "{": "[", "}": "]", "\ufeff": " "})


@dataclass
class PrintedMatrix:
    values: np.ndarray
    uncertainty: np.ndarray  # half a unit in the last place that was printed
    dtype: str | None  # where the text names it


@dataclass
class _Row:
    line: int
    words: list[str]


def parse_matrix(data: bytes, name: str) -> PrintedMatrix:
    text = _decode(data, name).lower()
    if re.search(r"[\d.,\]]\s+\.\.\.,?\s+[-\d\[]", text):
        raise InputError(
            f'{name} was printed with "..." in place of most of its values. Save it with np.save or torch.save, '
            'or print it after torch.set_printoptions(profile="full").'
        )
    lines, power = _data_lines(text, name)
    rows = _without_headers(_rows(lines, name))
    _check_rectangular(rows, name, ends_cleanly=not text[-1:].isdigit())
    words = [word for row in rows for word in row.words]
    values = np.array(
        [float(word if _NOT_FINITE.fullmatch(word) else word.rstrip("f").replace("d", "e")) for word in words]
    )
    shape = len(rows), len(rows[0].words)
    dtype = re.search(r"dtype=(?:torch\.|np\.)?(b?float\d\d)", text)
    scale = 10.0**power
    return PrintedMatrix(values.reshape(shape) * scale, _uncertainty(words).reshape(shape) * scale, dtype and dtype[1])


def _decode(data: bytes, name: str) -> str:
    wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    text = data.decode("utf-16" if wide else "utf-8-sig", errors="replace")
    if "\0" in text:
        raise InputError(f"{name} is neither text nor .npy, .pt or .safetensors. Raw bytes tell no shape or dtype.")
    return unicodedata.normalize("NFKC", text).rstrip("\x1a")


def _is_number(word: str) -> bool:
    return bool(_NOT_FINITE.fullmatch(word) or (_NUMBER.fullmatch(word) and re.match(r"[+-]?\.?\d", word)))


def _words(text: str) -> list[str]:
    return [word for word in re.split(r"[\s,;\[\]]+", text) if word]


def _data_lines(text: str, name: str) -> tuple[list[tuple[int, str]], int]:
    """The numbered lines that hold numbers or brackets, without titles and labels; and MATLAB's power of ten."""
    lines: list[tuple[int, str]] = []
    power, remark = 0, None
    for number, original in enumerate(text.splitlines(), 1):
        if factor := _COMMON_FACTOR.fullmatch(original):
            if (power := int(factor[1])) > sys.float_info.max_10_exp:
                raise InputError(f"{name}, line {number}: the common factor is beyond float64.")
            continue
        line = _KEYWORDS.sub("", _COMMENT.sub("", original).replace("nan(ind)", "nan"))
        line = _LONE_IN_PARENTHESES.sub(r"<\1>", line)
        labelled = _LABEL.match(line)
        line = re.sub(r"[()]", " ", _CALL.sub("", _LABEL.sub("", line))).translate(_PLAIN)
        words = _words(line)
        strange = [word for word in words if not _is_number(word)]
        if strange and (2 if _is_number(words[0]) else 4) * len(strange) <= len(words) and "x" not in strange:
            word = strange[0][:40].replace("<", "(").replace(">", ")")
            raise InputError(f'{name}, line {number}: "{word}" is not a number.')
        if strange or (labelled and len(words) == 1 and "[" not in line and not re.search(r"\d", labelled[0])):
            remark = number if any(_words(line) for _, line in lines) else None
        elif words and remark:
            raise InputError(f"{name}, line {remark}: text in the middle of the numbers. Give one matrix to a file.")
        elif line.strip():
            lines.append((number, line))
    if not any(_words(line) for _, line in lines):
        raise InputError(f"{name} holds no numbers.")
    return lines, power


def _rows(lines: list[tuple[int, str]], name: str) -> list[_Row]:
    text = "\n".join(line for _, line in lines)
    if text.count("[") > text.count("]"):
        raise InputError(f"{name} is cut short: it ends on line {lines[-1][0]} with a bracket still open.")
    groups = list(re.finditer(r"\[([^\[\]]*)\]", text))
    if len(groups) > 1 or re.match(r"\s*\[\s*\[", text):  # a row in brackets may wrap over several lines
        rows, index, position = [], 0, 0
        for group in groups:
            index, position = index + text.count("\n", position, group.start()), group.start()
            rows.append(_Row(lines[index][0], _words(group[1])))
        return rows
    if ";" in text and (groups or len(lines) == 1) and re.search(r"\d[\s,]+[-+.\d]", text):  # MATLAB's [1 2; 3 4]
        parts = ((number, part) for number, line in lines for part in line.split(";"))
        return [_Row(number, words) for number, part in parts if (words := _words(part))]

    fields = [[field for field in re.split(r"[\s;]+", line) if field] for _, line in lines]
    if "," in text and max(map(len, fields)) > 1 and all(_DECIMAL_COMMA.fullmatch(f) for row in fields for f in row):
        lines = [(number, line.replace(",", ".")) for number, line in lines]
    elif re.search(r"\d,\d", text) and re.search(r"\d[;\t] *[-+\d]", text):
        raise InputError(f"{name} has commas within its numbers. Save it without thousands separators.")
    return [_Row(number, words) for number, line in lines if (words := _words(line))]


def _without_headers(rows: list[_Row]) -> list[_Row]:
    """Drops a first line that gives the size, or the row and column numbers that pandas writes."""
    first, *rest = rows
    if not rest or len(first.words) == len(rest[0].words):
        return rows
    if first.words == [str(len(rest)), str(len(rest[0].words))]:
        return rest
    numbered = all(row.words[:1] == [str(index)] for index, row in enumerate(rest))
    if numbered and first.words == [str(index) for index in range(len(rest[0].words) - 1)]:
        return [_Row(row.line, row.words[1:]) for row in rest]
    return rows


def _check_rectangular(rows: list[_Row], name: str, ends_cleanly: bool) -> None:
    width = len(rows[0].words)
    if not width:
        raise InputError(f"{name}, line {rows[0].line}: the first row holds no numbers.")
    for row in rows:
        if len(row.words) != width:
            cause = "is cut short" if row is rows[-1] and len(row.words) < width else "is ragged"
            raise InputError(
                f"{name} {cause}: the row on line {row.line} has {len(row.words)} numbers, "
                f"and the one on line {rows[0].line} has {width}."
            )
    *others, last = (len(word.partition(".")[2]) for row in rows for word in row.words)
    if not ends_cleanly and len(others) > 7 and len(set(others)) == 1 and last < others[0] > 2:
        raise InputError(
            f'{name} is cut short: its last number, "{rows[-1].words[-1]}", has fewer digits than the rest.'
        )


def _uncertainty(words: list[str]) -> np.ndarray:
    """Many formats drop trailing zeros, so "0.5" is as exact as the longest number in the file suggests."""
    last_places, digits = np.full(len(words), np.nan), np.zeros(len(words))
    for index, word in enumerate(words):
        if parts := _NUMBER.fullmatch(word):
            decimals = parts["decimals"] or ""
            last_places[index] = int(parts["power"] or 0) - len(decimals)
            digits[index] = len((parts["whole"] + decimals).lstrip("0"))
    if np.isnan(last_places).all():
        return np.zeros(len(words))
    finest = np.nanmin(last_places)
    by_digits = np.where(digits > 0, last_places + digits - digits.max(), finest)
    with np.errstate(over="ignore"):
        return np.nan_to_num(0.5 * 10.0 ** np.maximum(finest, by_digits))
