"""Reads a .cu file with the local headers that it includes, and edits C++ text without moving its lines."""

import hashlib
import json
import re
from collections.abc import Callable, Iterator
from pathlib import Path

_HERE = Path(__file__).parent
_INCLUDE = re.compile(r'^[ \t]*#[ \t]*include[ \t]*["<]([^">\n]+)[">]', re.MULTILINE)
_COMMENT = r"//(?:\\\n|[^\n])*|/\*.*?\*/"
_LITERAL = r"""R"(\w*)\(.*?\)\1"|"(?:\\.|[^"\\\n])*"|(?<![0-9A-Fa-f])'(?:\\.|[^'\\\n])+\'"""
_NOT_CODE = re.compile(f"{_COMMENT}|{_LITERAL}", re.DOTALL)


def read(path: Path) -> str:
    return path.read_text(encoding="utf-8-sig", errors="replace")


def blank(text: str) -> str:
    """As many spaces, and the same lines."""
    return re.sub(r"[^\n]", " ", text)


def code_only(text: str) -> str:
    """The text with comments and literals blanked. Every position stays where it was."""
    return _NOT_CODE.sub(lambda match: blank(match[0]), text)


def closing(code: str, start: int) -> int:
    """The position after the bracket that closes the one at `start`, or -1."""
    opener = code[start]
    closer = {"(": ")", "{": "}"}[opener]
    depth = 0
    for position in range(start, len(code)):
        depth += (code[position] == opener) - (code[position] == closer)
        if depth == 0:
            return position + 1
    return -1


def files_of(*sources: Path) -> list[Path]:
    """The sources, then every local header that they reach."""
    files = [source.resolve() for source in sources]
    for file in files:
        for _, header in _local_includes(file, read(file)):
            if header not in files:
                files.append(header)
    return files


def snapshot(files: list[Path], edit: Callable[[Path, str], str]) -> dict[str, str]:
    """Edited copies that include each other, by file name. Compilers report the originals' names and lines.

    Building from copies means that the text which was hashed is the text which is compiled.
    """
    copies = {}
    for file in files:
        text = read(file)
        for match, header in reversed(list(_local_includes(file, text))):
            text = f'{text[: match.start()]}#include "{copy_name(header)}"{text[match.end() :]}'
        copies[copy_name(file)] = f"#line 1 {json.dumps(str(file), ensure_ascii=False)}\n{edit(file, text)}\n"
    return copies


def copy_name(file: Path) -> str:
    return hashlib.sha256(bytes(file.resolve())).hexdigest()[:16] + ".h"


def _local_includes(file: Path, text: str) -> Iterator[tuple[re.Match[str], Path]]:
    for match in _INCLUDE.finditer(text):
        for folder in (file.parent, _HERE / "include"):
            if (folder / match[1]).is_file():
                yield match, (folder / match[1]).resolve()
                break
