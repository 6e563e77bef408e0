"""A call that needs space finds the disk full. It stays full, or space comes back."""

from collections.abc import Iterator

from faultfs.faults.fault import Call, Fault, Variant
from faultfs.faults.short import short_counts
from faultfs.text import counted


def _variants(call: Call) -> Iterator[Variant]:
    """A short write is followed by one that fails. An `allocate` fails and leaves its part."""
    if call.kind in ("write", "allocate", "create", "rename"):
        counts = short_counts(call)[: 2 if call.kind == "allocate" else None]
        for stored_bytes in (*counts[:1], 0, *counts[1:]):
            yield Variant(stored_bytes)
            yield Variant(stored_bytes, persistent=True)


def _happens(variant: Variant) -> str:
    after = f" after {counted(variant.stored_bytes, 'byte')}" if variant.stored_bytes else ""
    return f"finds the disk full{after}" + ("" if variant.persistent else " and space comes back")


FAULT = Fault(
    name="enospc",
    title="full disk",
    article="a",
    meaning="One call finds the disk full, perhaps partway. It stays full, or space comes back.",
    family="error",
    advice="After a failed or short write, keep the old data in place, remove or skip the partial "
    "record before the next write, and acknowledge nothing.",
    variants=_variants,
    happens=_happens,
)
