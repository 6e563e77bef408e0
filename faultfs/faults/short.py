"""A write stores only its start, and returns that count."""

from collections.abc import Iterator

from faultfs.faults.fault import Call, Fault, Variant
from faultfs.text import counted
from faultfs.trace.tree import BLOCK


def short_counts(call: Call) -> list[int]:
    """Up to the first block boundary, half, one byte, and all but one byte."""
    counts = (BLOCK - call.offset % BLOCK, call.length // 2, 1, call.length - 1)
    return [count for count in dict.fromkeys(counts) if 0 < count < call.length]


def _variants(call: Call) -> Iterator[Variant]:
    if call.kind == "write":
        yield from map(Variant, short_counts(call))


FAULT = Fault(
    name="short",
    title="short write",
    article="a",
    meaning="One write stores only its first bytes, and returns that count.",
    family="error",
    advice="Look at the count that the write returns, and write the rest.",
    variants=_variants,
    happens=lambda variant: f"stores only {counted(variant.stored_bytes, 'byte')}",
)
