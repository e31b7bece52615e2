"""Rewrites the parts of CUDA C that no header can turn into C++. Every line stays where it was."""

import re

from reference_cuda.sources import blank, closing, code_only

# The CPU header stands in for these. If the file uses more of one than the header has, the compiler's error tells.
_CUDA_INCLUDE = re.compile(
    r"^[ \t]*#[ \t]*include[ \t]*[<\"](?:(?:cuda|thrust|cub|cutlass|cute|cooperative_groups|nvtx3)/[\w/.]+"
    r"|(?:cuda\w*|cublas\w*|curand\w*|cudnn\w*|cusparse\w*|device_\w+|driver_\w+|vector_\w+|sm_\d+\w+|builtin_types"
    r"|math_constants|mma|cooperative_groups|nvToolsExt)\.h)[>\"]",
    re.MULTILINE,
)
_LAUNCH = re.compile(r"<<\s*<(?P<config>[^;]*?)>>\s*>(?=[\s\\]*\()")
_DYNAMIC_SHARED = re.compile(
    r"\b(?:extern\s+(?P<before>[^;{}]*?)__shared__|__shared__\s+extern)\s(?P<type>[^;{}\[]*?)"
    r"\b(?P<name>\w+)\s*\[\s*\](?P<inner>(?:\s*\[[^\]]+\])*)[^;]*;"
)
_ALIGNMENT = re.compile(r"\b(?:__align__|alignas)\s*\((?:[^()]|\([^()]*\))*\)")
_MAIN = re.compile(r"\b(?:int|void)\s+main\s*\([^(){};]*\)\s*\{")


def translate(text: str) -> str:
    # __noinline__ cannot be a macro: the C++ library has an attribute of that name.
    text = re.sub(r"(?<![(:])\b__noinline__\b", "", _CUDA_INCLUDE.sub("", text))
    return _rewrite_launches(_rewrite_dynamic_shared(text))


def without_main(text: str) -> str:
    """Empties `main`. It never runs, so the timers and libraries that it uses need not exist."""
    code = code_only(text)
    main = _MAIN.search(code)
    end = closing(code, main.end() - 1) if main else -1
    if not main or end < 0:
        return text
    return text[: main.end()] + blank(text[main.end() : end - 1]) + text[end - 1 :]


def _rewrite_launches(text: str) -> str:
    code = code_only(text)
    for launch in reversed(list(_LAUNCH.finditer(code))):
        start = _callee_start(code, launch.start())
        callee, config = text[start : launch.start()], text[launch.start("config") : launch.end("config")]
        # A generic lambda leaves overloads and template arguments to be deduced as at the launch.
        call = f"::cuda_on_cpu::configure([&](auto&... arguments) {{ {callee}(arguments...); }}, {config})"
        end = max(closing(code, code.index("(", launch.end())), launch.end())
        arguments = re.sub(r"\bNULL\b", "nullptr", text[launch.end() : end])  # the lambda would take NULL for a number
        text = text[:start] + call + arguments + text[end:]
    return text


def _callee_start(code: str, end: int) -> int:
    """Walks back over an expression such as `ns::kernel<float, (N > 1)>`, `table[i]` or `(*pointer)`."""
    position = len(code[:end].rstrip(" \t\n\\"))
    openers = {">": "<", ")": "(", "]": "["}
    if (closer := code[position - 1 : position]) in openers:
        angles = brackets = 0
        while position > 0:
            position -= 1
            brackets += (code[position] in ")]") - (code[position] in "([")
            if closer == ">" and brackets == 0:
                angles += (code[position] == ">") - (code[position] == "<")
            if angles == brackets == 0:
                break
        if closer == ")":
            return position
        position = len(code[:position].rstrip())
    while position > 0 and (code[position - 1].isalnum() or code[position - 1] in "_:#."):
        position -= 1
    return position


def _rewrite_dynamic_shared(text: str) -> str:
    for match in reversed(list(_DYNAMIC_SHARED.finditer(code_only(text)))):
        element = " ".join(_ALIGNMENT.sub("", (match["before"] or "") + match["type"]).split())
        pointer = f"{element} (*){' '.join(match['inner'].split())}"
        declaration = (
            f"static auto* const {match['name']} = reinterpret_cast<{pointer}>(::cuda_on_cpu::dynamic_shared);"
        )
        text = text[: match.start()] + declaration + "\n" * match[0].count("\n") + text[match.end() :]
    return text
