"""A sync fails, and strands the data that it should have written."""

from collections.abc import Iterator

from faultfs.faults.fault import Call, Fault, Variant


def _variants(call: Call) -> Iterator[Variant]:
    if call.kind == "sync":
        yield Variant()
        yield Variant(evicts=True)


FAULT = Fault(
    name="fsync",
    title="failed fsync",
    article="a",
    meaning="One sync fails. Its data may never reach the disk, although later syncs succeed.",
    advice="A second sync does not bring back what a failed one dropped. "
    "Write the data again, or stop without acknowledging it.",
    variants=_variants,
    happens=lambda variant: "fails" + " and the cache drops its data" * variant.evicts,
)
