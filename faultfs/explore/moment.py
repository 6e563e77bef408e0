"""One cut of a trace: what is durable, what is pending, and the files that each choice leaves."""

from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property

from faultfs.explore.effects import MASK_BIT_BYTES, Data, Effect, Grow, Name, Resize
from faultfs.explore.state import LOST, WHOLE, Fate, Reuse
from faultfs.trace.operations import Chmod, Create, Sync, Trace
from faultfs.trace.recording import new_node
from faultfs.trace.tree import BLOCK, ZEROS, File, Node, Tree, blocks_in

GARBAGE = b"\xa5" * BLOCK

Fates = dict[int, Fate]


@cache
def _spans(mask: int) -> list[tuple[int, int]]:
    """The runs of bytes in a block that `mask` covers."""
    bits = range(BLOCK // MASK_BIT_BYTES)
    starts = [bit for bit in bits if mask >> bit & 1 and not mask << 1 >> bit & 1]
    ends = [bit + 1 for bit in bits if mask >> bit & 1 and not mask >> bit + 1 & 1]
    return [(a * MASK_BIT_BYTES, b * MASK_BIT_BYTES) for a, b in zip(starts, ends, strict=True)]


class _Draft:
    """A file while effects are applied to it, when data may still lie past its end."""

    __slots__ = ("file", "reach")

    def __init__(self, file: File, reach: int = 0) -> None:
        self.file = file.copy()
        self.reach = max(reach, blocks_in(file.size))

    def apply(self, effect: Effect, fate: Fate | None = None) -> None:
        if isinstance(effect, Data):
            if fate is None:
                # Over the very block that the call found, its result needs no mixing.
                as_found = self.file.block(effect.block) is effect.before
                self.overlay(effect.block, effect.content, WHOLE if as_found else effect.units)
            else:
                self.overlay(effect.block, effect.content, fate.kept)
                self.overlay(effect.block, GARBAGE, fate.garbled, effect.new_from)
                self.overlay(effect.block, GARBAGE, fate.destroyed)
        elif isinstance(effect, Grow):
            self.file.size = effect.size
        elif isinstance(effect, Resize):
            self.file.size = effect.size
            self.file.discard(blocks_in(effect.size), self.reach)
            self.reach = min(self.reach, blocks_in(effect.size))

    def overlay(self, index: int, content: bytes, mask: int, first_byte: int = 0) -> None:
        if not mask:
            return
        if mask != WHOLE or first_byte:
            mixed = bytearray(self.file.block(index) or ZEROS)
            for start, end in _spans(mask):
                span = slice(max(start, first_byte), end)
                mixed[span] = content[span]
            content = bytes(mixed)
        self.file.store(index, content)
        if index >= self.reach:
            self.reach = index + 1

    def finish(self) -> File:
        self.file.truncate(self.file.size, self.reach * BLOCK)
        return self.file

    def copy(self) -> "_Draft":
        return _Draft(self.file, self.reach)


@dataclass
class Moment:
    cut: int
    effects: Sequence[Effect]
    pending: list[Effect]
    """Emitted and not forced, in order."""
    first_cut: int
    """No state of this moment exists at an earlier cut."""
    durable: dict[int, Node]
    unsettled: dict[int, tuple[_Draft, list[Effect]]]
    """For each file with pending effects: its state before the first, and all effects since."""
    complete: dict[int, File]
    """The same files, with every effect kept."""

    def image(self, fates: Mapping[int, Fate], reused: Iterable[Reuse] = ()) -> Tree:
        tree = Tree(self.durable | self.complete)
        drafts = {}
        for inode in self.unsettled.keys() & {self.effects[number].inode for number in fates}:
            start, effects = self.unsettled[inode]
            draft = drafts[inode] = start.copy()
            for effect in effects:
                fate = fates.get(effect.number)
                if fate is None or (fate is not LOST and fate != LOST):
                    draft.apply(effect, fate)
        for reuse in reused:
            frees, writer = self.effects[reuse.freer].frees, self.effects[reuse.writer]
            assert frees is not None
            assert isinstance(writer, Data)
            if frees[0] not in drafts:
                drafts[frees[0]] = _Draft(tree.file(frees[0]))
            content = GARBAGE if reuse.garbage else writer.content
            drafts[frees[0]].overlay(reuse.block, content, reuse.mask)
        for inode, draft in drafts.items():
            tree.nodes[inode] = draft.finish()
        _apply_names(tree, (name for name in self.names if name.number not in fates), set())
        return tree

    def without(self, fates: Fates) -> Fates:
        """Complete `fates`: whatever needs an effect that is not whole is lost."""
        for effect in self._dependents:
            for need in effect.needs:
                if need in fates and self.effects[need].stranded_at >= self.cut:
                    fates[effect.number] = LOST
                    break
        return fates

    def restore(self, fates: Fates, numbers: Iterable[int]) -> Fates:
        """A copy of `fates` in which these effects, and all that they need, are kept whole."""
        fates, stack, effects = fates.copy(), list(numbers), self.effects
        while stack:
            if fates.pop(number := stack.pop(), None) is not None:
                stack += [n for n in effects[number].needs if effects[n].stranded_at >= self.cut]
        return fates

    @cached_property
    def _dependents(self) -> list[Effect]:
        return [effect for effect in self.pending if effect.needs]

    @cached_property
    def names(self) -> list[Name]:
        return [effect for effect in self.pending if isinstance(effect, Name)]

    @cached_property
    def data(self) -> list[Data]:
        return [effect for effect in self.pending if isinstance(effect, Data)]

    @cached_property
    def by_op(self) -> dict[int, list[Effect]]:
        groups: dict[int, list[Effect]] = {}
        for effect in self.pending:
            groups.setdefault(effect.op, []).append(effect)
        return groups

    @cached_property
    def by_block(self) -> dict[tuple[int, int], list[Data]]:
        groups: dict[tuple[int, int], list[Data]] = {}
        for effect in self.data:
            groups.setdefault((effect.inode, effect.block), []).append(effect)
        return groups

    @cached_property
    def nothing(self) -> Fates:
        """The fates by which only what is forced survives."""
        return {effect.number: LOST for effect in self.pending}

    @cached_property
    def no_data(self) -> Fates:
        """The fates by which names and sizes survive as far as they can with no data."""
        return self.without({effect.number: LOST for effect in self.data})


def _apply_names(tree: Tree, effects: Iterable[Name], private: set[int]) -> None:
    for effect in effects:
        for (directory, name), inode in effect.entries.items():
            if directory not in private:
                private.add(directory)
                tree.nodes[directory] = tree.nodes[directory].copy()
            entries = tree.directory(directory).entries
            if inode is None:
                entries.pop(name, None)
            else:
                entries[name] = inode


@dataclass
class Cursor:
    """Walks a trace forward, applying effects once they can no longer be lost."""

    trace: Trace
    effects: Sequence[Effect]
    forced_by: Mapping[int, Sequence[Effect]]
    """By the index of the sync, in order."""
    cut: int = 0
    _emitted: int = 0
    _first_cut: int = 0
    _pending: dict[int, Effect] = field(default_factory=dict)
    _drafts: dict[int, _Draft] = field(default_factory=dict)
    _complete: dict[int, _Draft] = field(default_factory=dict)
    _tails: dict[int, deque[Effect]] = field(default_factory=dict)
    _changed_files: set[int] = field(default_factory=set)
    _private_directories: set[int] = field(default_factory=set)

    def __post_init__(self) -> None:
        self._durable = Tree(self.trace.base.nodes.copy())

    def advance(self, cut: int) -> Moment:
        while self.cut < cut:
            self._step()
        for inode in self._changed_files:
            self._durable.nodes[inode] = self._drafts[inode].copy().finish()
        self._changed_files.clear()
        self._private_directories.clear()
        unsettled = {i: (self._drafts[i].copy(), list(tail)) for i, tail in self._tails.items()}
        complete = {inode: self._complete[inode].copy().finish() for inode in unsettled}
        pending, durable = list(self._pending.values()), self._durable.nodes.copy()
        return Moment(cut, self.effects, pending, self._first_cut, durable, unsettled, complete)

    def _step(self) -> None:
        op = self.trace.ops[self.cut]
        if isinstance(op, Create):
            self._durable.nodes[op.inode] = new_node(op)
        elif isinstance(op, Chmod):
            self._chmod(op)
        elif isinstance(op, Sync):
            self._settle(self.forced_by.get(self.cut, ()))
            if op.failed:  # before it, other effects still needed what it strands
                self._first_cut = self.cut + 1
        while self._emitted < len(self.effects) and self.effects[self._emitted].op == self.cut:
            effect = self._pending[self._emitted] = self.effects[self._emitted]
            if not isinstance(effect, Name):
                if effect.inode not in self._drafts:
                    self._drafts[effect.inode] = _Draft(self._durable.file(effect.inode))
                    self._complete[effect.inode] = self._drafts[effect.inode].copy()
                self._complete[effect.inode].apply(effect)
                self._tails.setdefault(effect.inode, deque()).append(effect)
            self._emitted += 1
        self.cut += 1

    def _chmod(self, op: Chmod) -> None:
        node = self._durable.nodes[op.inode] = self._durable.nodes[op.inode].copy()
        node.mode = op.mode
        if op.inode in self._drafts:
            self._drafts[op.inode].file.mode = self._complete[op.inode].file.mode = op.mode
        self._first_cut = self.cut + 1

    def _settle(self, forced: Sequence[Effect]) -> None:
        for effect in forced:
            del self._pending[effect.number]
            self._first_cut = max(self._first_cut, effect.op + 1)
        # By rule 1 a forced name effect follows no pending one on its entries. Contents may.
        names = (effect for effect in forced if isinstance(effect, Name))
        _apply_names(self._durable, names, self._private_directories)
        for inode in {effect.inode for effect in forced if not isinstance(effect, Name)}:
            tail = self._tails[inode]
            while tail and tail[0].forced_at <= self.cut:
                self._drafts[inode].apply(tail.popleft())
            self._changed_files.add(inode)
            if not tail:
                del self._tails[inode]
