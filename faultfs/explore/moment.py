"""One cut of a trace: what is durable, what is pending, and the files that each choice leaves."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property

from faultfs.explore.effects import MASK_BIT_BYTES, Data, Effect, Grow, Name, Resize
from faultfs.explore.state import LOST, WHOLE, Fate, Reuse
from faultfs.trace.operations import Chmod, Create, Op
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
                as_found = self.file.block(effect.block) is effect.previous
                self.overlay(effect.block, effect.content, WHOLE if as_found else effect.units)
            else:
                if fate.kept:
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

    def after(self, effects: Iterable[Effect]) -> "_Draft":
        draft = self.copy()
        for effect in effects:
            draft.apply(effect)
        return draft


@dataclass
class Moment:
    """Moments share their parts, so none is ever changed."""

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
    complete_drafts: dict[int, _Draft]

    def advanced(
        self, cut: int, first_cut: int, ops: Iterable[Op], emitted: Sequence[Effect]
    ) -> "Moment":
        """The moment at a later cut, given the operations and the effects in between."""
        at_risk = [*self.pending, *emitted]
        forced = [effect for effect in at_risk if effect.forced_at < cut]
        later = Moment(
            cut,
            self.effects,
            [effect for effect in at_risk if effect.forced_at >= cut] if forced else at_risk,
            max(self.first_cut, first_cut, forced[-1].op + 1 if forced else 0),
            self.durable.copy(),
            self.unsettled.copy(),
            self.complete.copy(),
            self.complete_drafts.copy(),
        )
        for op in ops:
            if isinstance(op, Create):
                later.durable[op.inode] = new_node(op)
            elif isinstance(op, Chmod):
                later._chmod(op)
        # By rule 1 a forced name effect follows no pending one on its entries. Contents may.
        _apply_names(Tree(later.durable), (e for e in forced if isinstance(e, Name)))
        news: dict[int, list[Effect]] = {e.inode: [] for e in forced if not isinstance(e, Name)}
        for effect in emitted:
            if not isinstance(effect, Name):
                news.setdefault(effect.inode, []).append(effect)
        for inode, effects in news.items():
            later._change_file(inode, effects)
        return later

    def _chmod(self, op: Chmod) -> None:
        node = self.durable[op.inode] = self.durable[op.inode].copy()
        node.mode = op.mode
        if op.inode in self.unsettled:
            start, tail = self.unsettled[op.inode]
            start, complete = start.copy(), self.complete_drafts[op.inode].copy()
            start.file.mode = complete.file.mode = op.mode
            self._set_unsettled(op.inode, start, tail, complete)

    def _change_file(self, inode: int, emitted: list[Effect]) -> None:
        if inode in self.unsettled:
            start, tail = self.unsettled.pop(inode)
        else:
            start, tail = _Draft(Tree(self.durable).file(inode)), []
        complete = self.complete_drafts.pop(inode, start)
        self.complete.pop(inode, None)
        tail = tail + emitted
        settled = next((i for i, e in enumerate(tail) if e.forced_at >= self.cut), len(tail))
        if settled:
            start, tail = start.after(tail[:settled]), tail[settled:]
            self.durable[inode] = start.copy().finish()
        if tail:
            complete = start.after(tail) if len(tail) < len(emitted) else complete.after(emitted)
            self._set_unsettled(inode, start, tail, complete)

    def _set_unsettled(
        self, inode: int, start: _Draft, tail: list[Effect], complete: _Draft
    ) -> None:
        self.unsettled[inode] = start, tail
        self.complete_drafts[inode] = complete
        self.complete[inode] = complete.copy().finish()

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
        _apply_names(tree, (name for name in self.names if name.number not in fates))
        return tree

    def without(self, fates: Fates) -> Fates:
        """Complete `fates`: whatever needs an effect that is not whole is lost."""
        harmed = fates.keys()
        for effect in self._dependents if fates else ():
            for need in () if harmed.isdisjoint(effect.needs) else effect.needs:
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


def _apply_names(tree: Tree, effects: Iterable[Name]) -> None:
    private: dict[int, dict[str, int]] = {}
    for effect in effects:
        for (directory, name), inode in effect.changes:
            if directory not in private:
                copy = tree.nodes[directory] = tree.directory(directory).copy()
                private[directory] = copy.entries
            if inode is None:
                private[directory].pop(name, None)
            else:
                private[directory][name] = inode
