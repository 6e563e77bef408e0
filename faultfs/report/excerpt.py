"""Picks the few operations of a trace that explain a finding."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain, islice

from faultfs.report.schema import Operation
from faultfs.text import counted

HARMED = ("lost", "torn", "garbled", "failed")
MAX_OPERATIONS = 14
_CONTEXT = 3


def excerpt(operations: Sequence[Operation]) -> list[tuple[int, Operation] | str]:
    """Operations with their positions, and in place of each run that is left out, a phrase."""
    rows: list[tuple[int, Operation] | str] = []
    position = 0
    for index in sorted(islice(_unique(_by_interest(operations)), MAX_OPERATIONS)):
        if index == position + 1:
            rows.append((position, operations[position]))
        elif index > position:
            rows.append(_left_out(operations[position:index]))
        rows.append((index, operations[index]))
        position = index + 1
    if any(operation.fate != "later" for operation in operations[position:]):
        rows.append(_left_out(operations[position:]))
    return rows


def setup_length(operations: Sequence[Operation]) -> int:
    """How many operations come before a machine's first step, and play no part in the crash."""
    if all(op.step is None for op in operations):
        return 0
    return next(
        index
        for index, op in enumerate(operations)
        if op.step is not None or op.kind == "cut" or op.fate in HARMED
    )


def _by_interest(operations: Sequence[Operation]) -> Iterator[int]:
    cuts = [index for index, op in enumerate(operations) if op.kind == "cut"]
    end = cuts[-1] if cuts else len(operations)
    harmed = [index for index, op in enumerate(operations) if op.fate in HARMED]
    before = range(end - 1, setup_length(operations) - 1, -1)
    yield from cuts[-_CONTEXT - 1 :]
    yield from chain(harmed[:_CONTEXT], harmed[-_CONTEXT:])
    yield from islice((index for index in before if operations[index].kind == "ack"), 1)
    # What survived a loss is the other half of a reordering.
    kept = (index for index in before if operations[index].fate == "kept")
    yield from islice(kept, _CONTEXT)
    yield from harmed
    yield from before if end < MAX_OPERATIONS else before[:_CONTEXT]
    yield from range(end + 1, len(operations))[:1]


def _unique(indexes: Iterator[int]) -> Iterator[int]:
    seen = set()
    for index in indexes:
        if index not in seen:
            seen.add(index)
            yield index


def _left_out(operations: Sequence[Operation]) -> str:
    fates: Counter[str] = Counter(operation.fate for operation in operations)
    pending = ", ".join(f"{fates[fate]:,} {fate}" for fate in (*HARMED, "kept") if fates[fate])
    return f"… {counted(len(operations), 'operation')}{pending and f' ({pending})'}"
