"""Explores what killing the process can leave: the live tree, also in the middle of a write."""

from bisect import bisect_left
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from random import Random

from msgspec.structs import replace

from faultfs.explore.checkpoints import Checkpoints
from faultfs.explore.effects import MASK_BIT_BYTES
from faultfs.explore.order import Budget, Order
from faultfs.explore.places import Shapes
from faultfs.explore.scope import Scope
from faultfs.explore.space import CallFate, Space
from faultfs.explore.state import Crash
from faultfs.explore.strategies import KILL
from faultfs.explore.strategies.kill_inside import parts_of
from faultfs.trace.operations import Op, Trace, Write
from faultfs.trace.recording import Recording
from faultfs.trace.subjects import Subjects
from faultfs.trace.tree import BLOCK, Tree

_BYTES_PER_NODE = 80


class Kill(Space):
    fault = "kill"

    def __init__(self, trace: Trace) -> None:
        super().__init__(trace)
        self._trees = Checkpoints(trace.base, len(trace.ops))

    def order(self, budget: Budget, seed: int, start: int, focus: Sequence[str]) -> Order[Scope]:
        return Order(KILL, Scope(self.trace, start, focus), self.state, budget, seed)

    def cuts(self, crash: Crash) -> range:
        if crash.partial or crash.fates:
            return range(crash.cut, crash.cut + 1)
        shapes = self._shapes
        before = bisect_left(shapes.changes, crash.cut)
        first = shapes.changes[before - 1] + 1 if before else 0
        return range(first, shapes.next_change(crash.cut) + 1)

    def survivors(self, crash: Crash) -> list[Op]:
        """The operations that happened, with which a restarted process's trace begins."""
        return [*self.trace.ops[: crash.cut], *self._partial_write(crash)]

    def image(self, crash: Crash) -> Tree:
        tree = self._trees.at(crash.cut, self._advance)
        return Recording(tree, part).live if (part := self._partial_write(crash)) else tree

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
        if not write.data:
            return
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
        if crash.fates and not crash.fates.keys() <= {index for index, _ in self._midway}:
            return False
        return inside and (not crash.partial or crash.partial in self._parts(crash.cut))

    def _parts(self, cut: int) -> range:
        """The byte counts at which the call after `cut` crosses a block boundary."""
        return parts_of(self.trace.ops[cut]) if cut < len(self.trace.ops) else range(0)

    def _partial_write(self, crash: Crash) -> list[Op]:
        if not crash.partial:
            return [*self._stored_sectors(crash)]
        write = self.trace.ops[crash.cut]
        assert isinstance(write, Write)
        return [replace(write, data=write.data[: crash.partial])]

    def _stored_sectors(self, crash: Crash) -> Iterator[Write]:
        for index, fate in crash.fates.items():
            write = self.trace.ops[index]
            assert isinstance(write, Write)
            for at in range(0, len(write.data), MASK_BIT_BYTES):
                if fate.kept >> at // MASK_BIT_BYTES & 1:
                    data = write.data[at : at + MASK_BIT_BYTES]
                    yield replace(write, offset=write.offset + at, data=data, midway=True)

    @cached_property
    def _shapes(self) -> Shapes:
        return Shapes.of(self.trace)

    @cached_property
    def _subjects(self) -> Subjects:
        return Subjects.of(self.trace)

    def _advance(self, tree: Tree, origin: int, cut: int) -> tuple[Tree, int]:
        recording, last_uses = Recording(tree), self._subjects.last_uses
        written: dict[tuple[int, int], int] = {}
        for index in range(origin, cut):
            recording.emit(op := self.trace.ops[index])
            if isinstance(op, Write):
                written[op.inode, op.offset // BLOCK] = len(op.data) + BLOCK
            if index in last_uses:
                recording.forget(last_uses[index])
        nodes = recording.live.nodes
        size_bytes = sum(size for (inode, _), size in written.items() if inode in nodes)
        return recording.live, size_bytes + len(nodes) * _BYTES_PER_NODE
