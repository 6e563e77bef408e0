"""Explores what killing the process can leave: the live tree, also in the middle of a write."""

from bisect import bisect_left
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from random import Random

from msgspec.structs import replace

from faultfs.explore.sampling import Cuts, spread
from faultfs.explore.space import DEFAULT_LIMIT, EVERY_CUT_UP_TO, CallFate, Space
from faultfs.explore.state import Crash, State
from faultfs.trace.operations import Ack, Map, Op, Sync, Trace, Write
from faultfs.trace.recording import Recording
from faultfs.trace.tree import BLOCK, Tree


class Kill(Space):
    def __init__(self, trace: Trace) -> None:
        super().__init__(trace)
        self._recording = Recording(trace.base)

    def explore(self, limit: int = DEFAULT_LIMIT, seed: int = 0, start: int = 0) -> Iterator[State]:
        ops, random = self.trace.ops, Random(seed)
        changes = [i for i in range(start, len(ops)) if not isinstance(ops[i], Sync | Ack | Map)]
        firsts = [start, *(index + 1 for index in changes)]
        first_by_last = dict(zip([*changes, len(ops)], firsts, strict=True))
        parts = [(cut, size) for cut in changes for size in self._parts(cut)]
        lasts = Cuts(ops, list(first_by_last)).sample(max(limit, EVERY_CUT_UP_TO), random)
        some_parts = spread(parts, max(limit - len(lasts), limit // 4), random)
        self.exhaustive = False
        for last in lasts:
            yield self._state(Crash("kill", last), range(first_by_last[last], last + 1))
        for cut, size in some_parts:
            yield self._state(Crash("kill", cut, partial=size), range(cut, cut + 1))
        self.exhaustive = len(lasts) == len(first_by_last) and some_parts == parts

    def survivors(self, crash: Crash) -> list[Op]:
        """The operations that happened, with which a restarted process's trace begins."""
        return [*self.trace.ops[: crash.cut], *self._partial_write(crash)]

    def image(self, crash: Crash) -> Tree:
        if crash.cut < len(self._recording.ops):
            self._recording = Recording(self.trace.base)
        for op in self.trace.ops[len(self._recording.ops) : crash.cut]:
            self._recording.emit(op)
        tree = self._recording.snapshot()
        return Recording(tree, self._partial_write(crash)).live if crash.partial else tree

    def at(self, crash: Crash, cut: int) -> Crash:
        return replace(crash, cut=cut)

    def sample(self, cut: int, random: Random) -> Crash:
        parts = self._parts(cut) if random.random() < 0.5 else None
        return Crash("kill", cut, partial=random.choice(parts) if parts else 0)

    def shrink(self, crash: Crash, fails: Callable[[Crash], bool]) -> Crash:
        plain = replace(crash, partial=0)
        return plain if crash.partial and fails(plain) else crash

    def losing(self, cut: int, fates: Mapping[int, CallFate]) -> Iterator[Crash]:
        if fates.get(cut, "kept") != "kept" and (parts := self._parts(cut)):
            for size in dict.fromkeys((parts[0], parts[len(parts) // 2], parts[-1])):
                yield Crash("kill", cut, partial=size)
        yield Crash("kill", cut)

    def _alike(self, space: Space, crash: Crash, image: Tree) -> Iterator[Crash]:
        yield Crash("kill", crash.cut, partial=crash.partial)
        if (
            crash.fault == "power"
            and crash.cut
            and isinstance(self.trace.ops[crash.cut - 1], Write)
        ):
            yield from self._stopped_at_first_difference(crash.cut - 1, image)

    def _stopped_at_first_difference(self, cut: int, image: Tree) -> Iterator[Crash]:
        write = self.trace.ops[cut]
        assert isinstance(write, Write)
        stored = image.file(write.inode).read(write.offset, len(write.data))
        parts = self._parts(cut)
        agree = bisect_left(parts, True, key=lambda size: stored[:size] != write.data[:size])
        yield Crash("kill", cut, partial=parts[agree - 1] if agree else 0)

    def is_certain(self, crash: Crash) -> bool:
        """The order of the stores between two looks at a shared map is not known."""
        midway, before = self._midway, bisect_left(self._midway, (crash.cut,))
        return not crash.fates and not (before and midway[before - 1][1])

    @cached_property
    def _midway(self) -> list[tuple[int, bool]]:
        ops = enumerate(self.trace.ops)
        return [(index, op.midway) for index, op in ops if isinstance(op, Write) and op.mapped]

    def fates(self, crash: Crash) -> dict[int, CallFate]:
        return {crash.cut: "torn"} if crash.partial else {}

    def allows(self, crash: Crash) -> bool:
        inside = 0 <= crash.cut <= len(self.trace.ops)
        return inside and (not crash.partial or crash.partial in self._parts(crash.cut))

    def _parts(self, cut: int) -> range:
        """The byte counts at which the call after `cut` crosses a block boundary."""
        op = self.trace.ops[cut] if cut < len(self.trace.ops) else None
        if not isinstance(op, Write):
            return range(0)
        return range(BLOCK - op.offset % BLOCK, len(op.data), BLOCK)

    def _partial_write(self, crash: Crash) -> list[Op]:
        if not crash.partial:
            return []
        write = self.trace.ops[crash.cut]
        assert isinstance(write, Write)
        return [replace(write, data=write.data[: crash.partial])]

    def _state(self, crash: Crash, cuts: range) -> State:
        image = self.image(crash)
        return State(crash, image, image.digest(), cuts)
