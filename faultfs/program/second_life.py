"""The life that follows a crash: its trace, and what `read` may show in it."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from msgspec import structs

from faultfs.engine.tally import Tally
from faultfs.program.judge import BorrowingJudge, ReadJudge, after_crash
from faultfs.trace.operations import Ack, Create, Op, Sync
from faultfs.trace.recording import Recording
from faultfs.trace.tree import Tree

_INODE_FIELDS = ("inode", "directory", "old_directory", "new_directory")
_TWIN_REPEATS = 3
_NO_TWIN = (
    "whether the resume itself keeps the data right after every crash: what it does differs from "
    "run to run, so `read` has nothing to be compared with (write a check)"
)


def after_power_loss(image: Tree, acked: Sequence[Any]) -> Recording:
    return Recording(image, map(Ack, acked))


def append(both: Recording, ops: Sequence[Op]) -> int:
    """Add the second life's operations to what is left of the first. Returns where they begin."""
    start = len(both.ops)
    # The recorder saw only the files that were left, and may have reused a removed one's inode.
    created = (op.inode for op in ops if isinstance(op, Create))
    unused = {inode: new for new, inode in enumerate(created, max(both.live.nodes) + 1)}
    for op in ops:
        inodes = {name: getattr(op, name, None) for name in _INODE_FIELDS}
        op = structs.replace(op, **{k: unused[v] for k, v in inodes.items() if v in unused})
        if isinstance(op, Sync) and op.began is not None:
            op = structs.replace(op, began=op.began + start)
        both.emit(op)
    return start


class Life(NamedTuple):
    """A run of the resume, and what `ReadJudge.learn` made of it."""

    judge: ReadJudge
    doubts: list[str]


def twin_of(first: ReadJudge, shown: str, promise: int) -> Life | None:
    """The resume, run on uncrashed files of which `read` shows the same as of a crash state.

    A resume that trips over what the crash left is wrong with no second crash, so its own files
    cannot say what is right. None if the resume or the read fails here, which the search reports.
    """
    if (image := first.showing(shown)) is None:
        return None
    recorded = first.workspace.record_resume(image)
    if recorded.failure or recorded.gaps:
        return None
    both = after_power_loss(image, first.values[:promise])
    start = append(both, recorded.trace.ops)
    judge = ReadJudge(first.workspace, both.trace(), after_crash(first.results, promise))
    judge.deadline = first.deadline
    doubts = judge.learn(start)
    return None if None in judge.learned else Life(judge, doubts)


def resumed_judge(
    own: Life, twin: Life | None, first: ReadJudge, shown: str, promise: int, tally: Tally
) -> ReadJudge:
    """Hold the resume to `twin`, unless the two differ for another reason than the crash.

    `twin` must be the older. Then a result that follows the clock differs in its repeats too.
    """
    chosen = own
    if twin is not None and twin.judge.learned != own.judge.learned:
        repeats = (twin_of(first, shown, promise) for _ in range(_TWIN_REPEATS))
        if twin.judge.values == own.judge.values and all(
            each and each.judge.learned == twin.judge.learned for each in repeats
        ):
            chosen = Life(BorrowingJudge(own.judge.trace, twin.judge), twin.doubts)
            chosen.judge.deadline = own.judge.deadline
        else:
            tally.untested.append(_NO_TWIN)
    tally.doubts += chosen.doubts
    return chosen.judge
