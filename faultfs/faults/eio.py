"""An open, a read or a change fails with an I/O error."""

from collections.abc import Iterator

from faultfs.faults.fault import Call, Fault, Variant


def _variants(call: Call) -> Iterator[Variant]:
    if call.kind != "sync":
        yield Variant()


FAULT = Fault(
    name="eio",
    title="I/O error",
    article="an",
    meaning="One open, read or change fails with an I/O error.",
    family="error",
    advice="After a failed call, keep the old data in place and acknowledge nothing.",
    variants=_variants,
    happens=lambda variant: "fails with an I/O error",
)
