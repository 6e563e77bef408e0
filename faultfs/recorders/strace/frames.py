"""Names the place in a native program that a reader would hold responsible for a call."""

import os
import re
import shutil
import subprocess
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

from elftools.common.exceptions import ELFError
from elftools.elf.elffile import ELFFile
from elftools.elf.sections import SymbolTableSection

Stack = tuple[str, ...]
"""As strace prints it, innermost frame first."""

_FRAME = re.compile(r"(/.*?)\((.*?)(?:\+0x\w+)?\) \[(0x\w+)\]")
_SOURCE_LINE = re.compile(r"([^?].*):([1-9]\d*)(?: \(discriminator \d+\))?")
_RUNTIME_LIBRARY = re.compile(
    r"(libc|libpthread|ld|libstdc\+\+|libc\+\+|libgcc_s|libstd|libuv)[-.]"
)
_RUNTIME_SOURCE = re.compile(
    r"/rustc/|/rustlib/|/deps/(uv|v8)/|^/usr/include/|/include/c\+\+/|/(libc|nix|rustix)-\d"
)
_RUNTIME_FUNCTION = re.compile(
    r"<?(std|core|alloc)::|.*\b(node|v8)::|uv_|Builtins_|_start$|__libc_"
    r"|((runtime|internal|io)(/\w+)*|syscall|os|bufio|fmt|golang\.org/x/sys/unix)\."
)
_PARAMETERS = re.compile(r"\((?!\*).*")
_SYMBOLIZERS = ("llvm-symbolizer", "--output-style=GNU"), ("addr2line",)
"""The first is preferred, since some versions of addr2line cannot read what Go 1.25 writes."""
_SYMBOLIZER_SECONDS = 30


class _Frame(NamedTuple):
    function: str
    file: str = ""
    line: str = ""


def symbolizer() -> tuple[str, ...]:
    return next((command for command in _SYMBOLIZERS if shutil.which(command[0])), ())


def sites_of(stacks: Iterable[Stack]) -> dict[Stack, tuple[str, str]]:
    """For each stack, its `file:line` or else its function. Either may be empty."""
    parsed = {stack: _outside_the_runtime(stack) for stack in stacks}
    offsets: dict[str, dict[int, str]] = defaultdict(dict)
    for frames in parsed.values():
        for binary, offset, symbol in frames:
            offsets[binary][offset] = symbol
    known = {binary: _resolve(binary, symbols) for binary, symbols in offsets.items()}
    return {
        stack: _first_own(each for binary, at, _ in frames for each in known[binary].get(at, ()))
        for stack, frames in parsed.items()
    }


def _outside_the_runtime(stack: Stack) -> list[tuple[str, int, str]]:
    found = filter(None, map(_FRAME.fullmatch, stack))
    return [
        (frame[1], int(frame[3], 16), frame[2])
        for frame in found
        if not _RUNTIME_LIBRARY.match(os.path.basename(frame[1]))
    ]


def _first_own(frames: Iterable[_Frame]) -> tuple[str, str]:
    function = ""
    for frame in frames:
        if not (_RUNTIME_FUNCTION.match(frame.function) or _RUNTIME_SOURCE.search(frame.file)):
            if frame.file:
                return f"{os.path.basename(frame.file)}:{frame.line}", ""
            function = function or _PARAMETERS.sub("", frame.function).replace("::", ".")
    return "", "" if function == "main" else function


def _resolve(binary: str, symbols: dict[int, str]) -> dict[int, list[_Frame]]:
    """By offset in the file: the frames there, with those that were inlined first."""
    with suppress(OSError, ELFError), open(binary, "rb") as file:  # the workload may remove it
        elf = ELFFile(file)
        # A frame holds the return address, which may belong to the line after the call.
        addresses = {
            offset: offset - 1 - segment["p_offset"] + segment["p_vaddr"]
            for segment in elf.iter_segments("PT_LOAD")
            for offset in symbols
            if 0 <= offset - segment["p_offset"] < segment["p_filesz"]
        }
        lines = _source_lines(binary, addresses.values())
        if unplaced := [at for at in addresses.values() if at not in lines]:
            named = _within_a_symbol(elf, unplaced)
            lines |= {at: [_Frame(symbols[o])] for o, at in addresses.items() if at in named}
        return {offset: lines.get(at, []) for offset, at in addresses.items()}
    return {}


def _source_lines(binary: str, addresses: Iterable[int]) -> dict[int, list[_Frame]]:
    found: dict[int, list[_Frame]] = {}
    if not (program := symbolizer()):
        return found
    with suppress(subprocess.TimeoutExpired):
        printed = subprocess.run(
            [*program, "-a", "-f", "-i", "-C", "-e", binary],
            input="".join(f"{address:#x}\n" for address in addresses),
            capture_output=True,
            errors="replace",
            timeout=_SYMBOLIZER_SECONDS,
            check=False,
        )
        for answer in f"\n{printed.stdout}".split("\n0x")[1:]:
            address, *rest = answer.splitlines()
            for function, place in zip(rest[::2], rest[1::2], strict=False):
                if line := _SOURCE_LINE.fullmatch(place):
                    found.setdefault(int(address, 16), []).append(_Frame(function, *line.groups()))
    return found


def _within_a_symbol(elf: ELFFile, addresses: list[int]) -> set[int]:
    """strace names the nearest symbol, which in a stripped program is often another function."""
    if elf.get_section_by_name(".symtab") is not None:
        return set(addresses)
    exported = elf.get_section_by_name(".dynsym")
    symbols = exported.iter_symbols() if isinstance(exported, SymbolTableSection) else ()
    spans = sorted((symbol["st_value"], symbol["st_size"]) for symbol in symbols)
    nearest = ((at, bisect_right(spans, at, key=lambda span: span[0])) for at in addresses)
    return {at for at, after in nearest if after and at < sum(spans[after - 1])}
