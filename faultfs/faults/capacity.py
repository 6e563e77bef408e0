"""From one call on, the disk has no free space. Files can be overwritten, but cannot grow."""

from collections.abc import Iterator

from faultfs.faults.fault import Call, Fault, Variant


def _variants(call: Call) -> Iterator[Variant]:
    if call.kind in ("write", "allocate") and call.new_blocks:
        yield Variant(persistent=True)


FAULT = Fault(
    name="capacity",
    title="limited capacity",
    meaning="From some point on files can be overwritten, but grow only into space that is freed.",
    family="error",
    advice="Reserve the space that a change needs before any of it is made.",
    variants=_variants,
    happens=lambda variant: "and all after it find no free space to grow into",
)
