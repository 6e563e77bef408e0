"""The rules of persistence: which effects a trace emits, what each needs, and what forces it.

docs/fault-models.md states the rules, under the numbers used here. The data effects of one call in
one block always share their needs and their sync, so they are one `Data` with a mask of units.
"""

import sys
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from msgspec import Struct

from faultfs.explore.state import WHOLE
from faultfs.explore.versions import Version, Versions, bytes_of
from faultfs.models import Device, Model
from faultfs.trace.operations import (
    Allocate,
    Create,
    Link,
    NameOp,
    Op,
    Remove,
    Rename,
    Sync,
    Truncate,
    Write,
)
from faultfs.trace.recording import Recording
from faultfs.trace.subjects import Subjects
from faultfs.trace.tree import BLOCK, ZEROS, Directory, File, blocks_in

NEVER = sys.maxsize
MASK_BIT_BYTES = 512

Entry = tuple[int, str]
"""A directory's inode, and a name in it."""


class Effect(Struct, eq=False, kw_only=True, gc=False):
    inode: int
    """The file, or the subject of a name effect."""
    needs: tuple[int, ...] = ()
    """The numbers of earlier effects. What they need in turn is not repeated."""
    number: int = -1
    op: int = -1
    forced_at: int = NEVER
    """The index of the sync that forces it: it is durable at every cut above this."""
    stranded_at: int = NEVER
    frees: tuple[int, list[int]] | None = None
    """An inode, and the blocks of it that this effect frees. Only a model with reuse minds."""


class Name(Effect, kw_only=True):
    changes: tuple[tuple[Entry, int | None], ...]

    @property
    def entries(self) -> dict[Entry, int | None]:
        """What each entry names afterwards."""
        return dict(self.changes)


class Resize(Effect, kw_only=True):
    size: int


class Grow(Effect, kw_only=True):
    size: int


class Data(Effect, kw_only=True):
    block: int
    units: int
    touched: int
    """The units that hold bytes of the call. A fresh block has more `units` than these."""
    version: Version
    previous: Version | None
    """None for a fresh block."""
    new_from: int
    """Where in the block the bytes begin that were fresh or past the end."""

    @property
    def content(self) -> bytes:
        """The whole block, as the workload saw it after the call."""
        return bytes_of(self.version)

    @property
    def before(self) -> bytes | None:
        """The same before the call. None for a fresh block."""
        return None if self.previous is None else bytes_of(self.previous)


@dataclass(slots=True)
class _Inode:
    """What the rules must remember about one inode."""

    base_size: int = 0
    """Its size at the start, or after its last resize."""
    grows: list[Grow] = field(default_factory=list)
    """Since its last resize, less the stranded ones."""
    resizes: list[Resize] = field(default_factory=list)
    """Each is later and larger than the one before, which it therefore does not supersede."""
    contents: list[Effect] = field(default_factory=list)
    """Data, grows and resizes that its next sync may have to force."""
    data_by_block: dict[int, list[int]] = field(default_factory=dict)
    creation: Name | None = None
    names: list[Effect] = field(default_factory=list)
    changes: list[Effect] = field(default_factory=list)
    """A directory's: name effects that its next sync may have to force."""
    last_change: dict[str, int] = field(default_factory=dict)

    @property
    def size(self) -> int:
        """The last size that is not stranded."""
        return self.grows[-1].size if self.grows else self.base_size


def unit_masks(model: Model, device: Device) -> list[int]:
    """One mask for each piece of a block that reaches the disk whole."""
    whole = model.copies_on_write or device.sector == BLOCK
    return [WHOLE] if whole else [1 << bit for bit in range(BLOCK // MASK_BIT_BYTES)]


def mask_of(start: int, end: int) -> int:
    """The mask that covers these bytes of a block."""
    return (1 << -(-end // MASK_BIT_BYTES)) - (1 << start // MASK_BIT_BYTES) if start < end else 0


def effects_of(subjects: Subjects, model: Model, device: Device) -> list[Effect]:
    """All effects of a trace, in the order emitted. An effect's number is its index."""
    return _Emitter(subjects, model, device).effects


class _Emitter:
    def __init__(self, subjects: Subjects, model: Model, device: Device) -> None:
        trace = subjects.trace
        self.effects: list[Effect] = []
        self._model = model
        self._whole_blocks = unit_masks(model, device) == [WHOLE]
        self._recording = Recording(trace.base)
        self._live = self._recording.live
        self._inodes: defaultdict[int, _Inode] = defaultdict(_Inode)
        self._links: Counter[int] = Counter()
        self._versions = Versions(trace.ops)
        self._last_in_order: tuple[int, ...] = ()
        self._last_directory_rename: tuple[int, ...] = ()
        self._synced_all = self._op = 0
        for inode, node in trace.base.nodes.items():
            if isinstance(node, File):
                self._inodes[inode].base_size = node.size
            elif isinstance(node, Directory):
                self._links.update(node.entries.values())
        for index, op in enumerate(trace.ops):
            self._op = index
            self._follow(op)
            if (gone := subjects.last_uses.get(self._op)) is not None:
                self._recording.forget(gone)
                self._versions.forget(gone)
                self._inodes.pop(gone, None)

    def _follow(self, op: Op) -> None:
        if isinstance(op, Write):
            self._store(op, op.offset, op.offset + len(op.data))
            if op.data:
                self._grow(op.inode, op.offset + len(op.data), waits=self._model.size_waits)
        elif isinstance(op, Truncate):
            self._truncate(op)
        else:
            if isinstance(op, Sync):
                self._sync(op)
            elif isinstance(op, Allocate):
                self._grow(op.inode, op.size, waits=False)
            elif isinstance(op, NameOp):
                self._name_op(op)
            self._recording.emit(op)

    def _emit(self, effect: Effect) -> None:
        effect.number, effect.op = len(self.effects), self._op
        self.effects.append(effect)
        if self._model.ordered and not isinstance(effect, Data):  # rule 3
            effect.needs += self._last_in_order
            if not isinstance(effect, Grow):
                self._last_in_order = (effect.number,)
        if not isinstance(effect, Name):
            self._inodes[effect.inode].contents.append(effect)

    # Names

    def _name_op(self, op: NameOp) -> None:
        if isinstance(op, Create):
            if op.name is not None:
                creation = self._name([op.inode], {(op.directory, op.name): op.inode})
                self._inodes[op.inode].creation = creation
        elif isinstance(op, Link):
            self._name([op.inode], {(op.directory, op.name): op.inode})
        elif isinstance(op, Remove):
            subject = self._live.directory(op.directory).entries[op.name]
            self._name([subject], {(op.directory, op.name): None})
        else:
            self._rename(op)

    def _rename(self, op: Rename) -> None:
        old, new = (op.old_directory, op.old_name), (op.new_directory, op.new_name)
        moved, replaced = self._live.directory(op.old_directory).entries[op.old_name], self._at(new)
        if moved == replaced:
            return
        subjects = [moved, replaced] if op.exchange and replaced is not None else [moved]
        moves_directory = any(isinstance(self._live.nodes[s], Directory) for s in subjects)
        splits = self._model.split_move and op.old_directory != op.new_directory
        if splits and not moves_directory and not op.exchange:  # rule 5
            first = self._name(subjects, {new: moved})
            self._name(subjects, {old: None}).needs += (first.number,)
            return
        effect = self._name(subjects, {new: moved, old: replaced if op.exchange else None})
        if moves_directory:  # rule 1
            effect.needs += self._last_directory_rename
            self._last_directory_rename = (effect.number,)

    def _at(self, entry: Entry) -> int | None:
        return self._live.directory(entry[0]).entries.get(entry[1])

    def _name(self, subjects: list[int], entries: dict[Entry, int | None]) -> Name:
        effect = Name(inode=subjects[0], changes=tuple(entries.items()))
        self._emit(effect)
        self._links.update(inode for inode in entries.values() if inode is not None)
        for entry in entries:
            directory = self._inodes[entry[0]]
            if entry[1] in directory.last_change:  # rule 1
                effect.needs += (directory.last_change[entry[1]],)
            directory.last_change[entry[1]] = effect.number
            directory.changes.append(effect)
            if (unnamed := self._at(entry)) is not None:
                self._drop_link(effect, unnamed)
        for subject in subjects:
            self._inodes[subject].names.append(effect)
        if self._model.keeps_name:  # rule 4
            for inode in (*subjects, *(directory for directory, _ in entries)):
                if creation := self._inodes[inode].creation:
                    effect.needs += (creation.number,)
        return effect

    def _drop_link(self, effect: Name, inode: int) -> None:
        self._links[inode] -= 1
        if self._links[inode]:
            return
        node = self._live.nodes[inode]
        if isinstance(node, Directory):  # rule 1
            effect.needs += tuple(self._inodes[inode].last_change.values())
        elif isinstance(node, File):
            self._free(effect, inode, 0)

    def _free(self, effect: Effect, inode: int, first_block: int) -> None:
        if blocks := self._live.file(inode).written(first_block):  # rule 8
            effect.frees = inode, blocks

    # Contents

    def _truncate(self, op: Truncate) -> None:
        inode, file = self._inodes[op.inode], self._live.file(op.inode)
        effect = Resize(inode=op.inode, needs=self._last_resize(inode), size=op.size)
        self._emit(effect)
        if op.size < file.size:
            self._free(effect, op.inode, blocks_in(op.size))
        while inode.resizes and inode.resizes[-1].size >= op.size:
            inode.resizes.pop()
        inode.resizes.append(effect)
        inode.grows, inode.base_size = [], op.size
        cuts_a_block = op.size < file.size and file.block(op.size // BLOCK) is not None
        self._store(op, op.size, blocks_in(op.size) * BLOCK if cuts_a_block else op.size)

    def _store(self, op: Write | Truncate, start: int, end: int) -> None:
        """Apply `op` to the live tree, and emit the data effects for these bytes."""
        inode, file = self._inodes[op.inode], self._live.file(op.inode)
        blocks = range(start // BLOCK, blocks_in(end)) if start < end else range(0)
        old_size, befores = file.size, [file.block(block) for block in blocks]
        self._recording.emit(op)
        file = self._live.file(op.inode)
        for block, before in zip(blocks, befores, strict=True):
            offset = block * BLOCK
            discards = bisect_right(inode.resizes, offset, key=lambda resize: resize.size)
            touched = mask_of(max(start - offset, 0), min(end - offset, BLOCK))
            if self._whole_blocks:
                touched = WHOLE
            previous, version = self._versions.follow(op, block, before, file.block(block) or ZEROS)
            effect = Data(
                inode=op.inode,
                needs=(inode.resizes[discards - 1].number,) if discards else (),  # rule 2
                block=block,
                units=WHOLE if before is None else touched,
                touched=touched,
                version=version,
                previous=previous,
                new_from=0 if before is None else min(old_size - offset, BLOCK),
            )
            self._emit(effect)
            if self._model.size_waits:
                inode.data_by_block.setdefault(block, []).append(effect.number)

    def _grow(self, number: int, end: int, waits: bool) -> None:
        inode = self._inodes[number]
        if end <= inode.size:
            return
        for size in (*range((inode.size // BLOCK + 1) * BLOCK, end, BLOCK), end):
            effect = Grow(inode=number, needs=self._last_resize(inode), size=size)
            if waits:  # rule 6
                data = inode.data_by_block.get((size - 1) // BLOCK, [])
                data[:] = [n for n in data if self.effects[n].forced_at == NEVER]
                effect.needs += tuple(data)
            self._emit(effect)
            inode.grows.append(effect)

    @staticmethod
    def _last_resize(inode: _Inode) -> tuple[int, ...]:
        return (inode.resizes[-1].number,) if inode.resizes else ()  # rule 2

    # Syncs

    def _sync(self, op: Sync) -> None:
        began = self._op if op.began is None else op.began
        inode = self._inodes[op.inode]
        if op.failed:
            self._strand(inode)
            return
        if op.kind == "all":
            covered = [effect for effect in self.effects[self._synced_all :] if effect.op < began]
            self._synced_all += len(covered)
            self._force(covered)
            return
        if op.kind == "write":
            self._force(self._needed_to_read_last_write(inode))
        elif op.span:
            self._force_span(inode, *op.span, began)
        else:
            self._force_queued(inode.contents, began)
            self._force_queued(inode.changes, began)
        if self._model.keeps_name:
            if inode.creation and inode.creation.op < began:
                self._force([inode.creation])
            if op.kind == "fsync" and isinstance(self._live.nodes[op.inode], File):
                self._force_queued(inode.names, began)

    def _needed_to_read_last_write(self, inode: _Inode) -> list[Effect]:
        write = self._recording.ops[-1] if self._recording.ops else None
        if not isinstance(write, Write):
            return []
        end = write.offset + len(write.data)
        own = self.effects[bisect_right(self.effects, self._op - 2, key=lambda e: e.op) :]
        reaching = bisect_right(inode.grows, end - 1, key=lambda grow: grow.size)
        grows = inode.grows[reaching : reaching + 1] if inode.base_size < end else []
        # Not the call's other grows: by rule 6 they would force older data, which XFS can lose.
        return [*(e for e in own if isinstance(e, Data)), *inode.resizes[-1:], *grows]

    def _force_span(self, inode: _Inode, start: int, end: int, began: int) -> None:
        """Force the data in these bytes, and as much of the size as it takes to read them."""
        blocks = range(start // BLOCK, blocks_in(end))
        covered = [effect for effect in inode.contents if effect.op < began]
        grows = [grow for grow in inode.grows if grow.op < began]
        reaching = bisect_right(grows, end - 1, key=lambda grow: grow.size)
        if inode.base_size < end:
            self._force(grows[reaching : reaching + 1] or grows[-1:])
        self._force(e for e in covered if isinstance(e, Data) and e.block in blocks)
        self._force(effect for effect in covered if isinstance(effect, Resize))
        inode.contents[:] = [effect for effect in inode.contents if effect.forced_at == NEVER]

    def _force_queued(self, queue: list[Effect], began: int) -> None:
        covered = bisect_right(queue, began - 1, key=lambda effect: effect.op)
        self._force(queue[:covered])
        del queue[:covered]

    def _force(self, effects: Iterable[Effect]) -> None:
        stack = list(effects)
        while stack:
            effect = stack.pop()
            if effect.forced_at == NEVER and effect.stranded_at == NEVER:
                effect.forced_at = self._op
                stack += [self.effects[number] for number in effect.needs]

    def _strand(self, inode: _Inode) -> None:
        for effect in inode.contents:
            if effect.forced_at == NEVER and not isinstance(effect, Resize):
                effect.stranded_at = min(effect.stranded_at, self._op)
        inode.grows = [grow for grow in inode.grows if grow.stranded_at == NEVER]
