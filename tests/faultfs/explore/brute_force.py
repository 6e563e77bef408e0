"""docs/fault-models.md taken literally, one unit at a time and with no pruning.

It shares nothing with `faultfs.explore`, and is far too slow for anything but tiny traces.
"""

from dataclasses import dataclass, field
from itertools import product

from faultfs.trace.operations import Allocate, Create, Link, Remove, Rename, Sync, Truncate, Write
from faultfs.trace.recording import Recording
from faultfs.trace.tree import BLOCK, ROOT, ZEROS, Directory, File


class TooManyStatesError(Exception):
    pass


@dataclass(eq=False)
class Effect:
    kind: str
    op: int
    inode: int
    entries: dict = field(default_factory=dict)
    size: int = 0
    offset: int = 0
    data: bytes = b""
    new: range = range(0)
    creates: bool = False
    moves_directory: bool = False
    needs: set = field(default_factory=set)


class Rules:
    def __init__(self, trace, model, device, cut):
        self.model, self.device, self.base = model, device, trace.base
        self.unit = BLOCK if model.copies_on_write else device.sector
        self.recording = Recording(trace.base)
        self.effects, self.forced, self.stranded = [], set(), set()
        for self.index, op in enumerate(trace.ops[:cut]):
            before = self.recording.snapshot()
            self.recording.emit(op)
            self.take(op, before)

    def of(self, inode, *kinds):
        return [e for e in self.effects if e.inode == inode and e.kind in kinds]

    def emit(self, kind, inode, needs=(), **details):
        effect = Effect(kind, self.index, inode, needs=set(needs), **details)
        if self.model.ordered and kind != "data":
            effect.needs |= {e for e in self.effects if e.kind in ("name", "resize")}
        if kind in ("resize", "grow"):
            effect.needs |= set(self.of(inode, "resize"))
        self.effects.append(effect)
        return effect

    def name(self, subject, entries, before, needs=(), **details):
        needs = set(needs)
        removed = {before.nodes[d].entries.get(name) for d, name in entries} - set(entries.values())
        for other in self.effects:
            changes_removed = any(directory in removed for directory, _ in other.entries)
            both_move = other.moves_directory and details.get("moves_directory")
            made = other.creates and other.inode in (subject, *(d for d, _ in entries))
            if other.entries.keys() & entries.keys() or changes_removed or both_move:
                needs.add(other)
            if made and self.model.keeps_name:
                needs.add(other)
        return self.emit("name", subject, needs, entries=entries, **details)

    def data(self, inode, start, end, before):
        old, new = before.file(inode), self.recording.live.file(inode)
        for offset in range(start // BLOCK * BLOCK, -(-end // BLOCK) * BLOCK, self.unit):
            block, inside = divmod(offset, BLOCK)
            fresh = old.block(block) is None
            if fresh or (offset < end and start < offset + self.unit):
                needs = [e for e in self.of(inode, "resize") if e.size <= block * BLOCK]
                data = (new.block(block) or ZEROS)[inside : inside + self.unit]
                span = range(offset if fresh else max(offset, old.size), offset + self.unit)
                self.emit("data", inode, needs, offset=offset, data=data, new=span)

    def size(self, inode, kinds):
        sizes = [e.size for e in self.of(inode, *kinds) if e not in self.stranded]
        return sizes[-1] if sizes else getattr(self.base.nodes.get(inode), "size", 0)

    def grow(self, inode, end, waits):
        old = self.size(inode, ("resize", "grow"))
        for size in [s for s in range(0, end, BLOCK) if s > old] + [end] * (end > old):
            last = [e for e in self.of(inode, "data") if e.offset // BLOCK == (size - 1) // BLOCK]
            self.emit("grow", inode, last if waits else (), size=size)

    def take(self, op, before):
        if isinstance(op, Create | Link):
            entries = {(op.directory, op.name): op.inode}
            self.name(op.inode, entries, before, creates=isinstance(op, Create))
        elif isinstance(op, Remove):
            subject = before.nodes[op.directory].entries[op.name]
            self.name(subject, {(op.directory, op.name): None}, before)
        elif isinstance(op, Rename):
            self.rename(op, before)
        elif isinstance(op, Write):
            self.data(op.inode, op.offset, op.offset + len(op.data), before)
            self.grow(op.inode, op.offset + len(op.data), self.model.size_waits)
        elif isinstance(op, Allocate):
            self.grow(op.inode, op.size, False)
        elif isinstance(op, Truncate):
            self.emit("resize", op.inode, size=op.size)
            old = before.file(op.inode)
            if op.size < old.size and op.size % BLOCK and old.block(op.size // BLOCK):
                self.data(op.inode, op.size, -(-op.size // BLOCK) * BLOCK, before)
        elif isinstance(op, Sync):
            self.sync(op)

    def rename(self, op, before):
        old, new = (op.old_directory, op.old_name), (op.new_directory, op.new_name)
        subject = before.nodes[old[0]].entries[old[1]]
        is_directory = isinstance(before.nodes[subject], Directory)
        if before.nodes[new[0]].entries.get(new[1]) == subject:
            return
        if self.model.split_move and old[0] != new[0] and not is_directory:
            self.name(subject, {old: None}, before, [self.name(subject, {new: subject}, before)])
        else:
            self.name(subject, {old: None, new: subject}, before, moves_directory=is_directory)

    def sync(self, op):
        if op.failed:
            self.stranded |= set(self.of(op.inode, "data", "grow")) - self.forced
            return
        names = self.of(op.inode, "name")
        chosen = self.of(op.inode, "data", "grow", "resize")
        chosen += [e for e in self.effects if any(d == op.inode for d, _ in e.entries)]
        if op.kind == "all":
            chosen = list(self.effects)
        elif op.kind == "write":
            write, resizes = self.recording.ops[-2], self.of(op.inode, "resize")
            end, since = write.offset + len(write.data), resizes[-1].op if resizes else -1
            grows = [e for e in self.of(op.inode, "grow") if e.op > since and e.size >= end]
            grows = [e for e in grows if e not in self.stranded]
            chosen = [e for e in self.of(op.inode, "data") if e.op == self.index - 1] + resizes
            chosen += grows[:1] if self.size(op.inode, ("resize",)) < end else []
        if self.model.keeps_name:
            is_file = isinstance(self.recording.live.nodes[op.inode], File)
            chosen += [e for e in names if e.creates or (op.kind == "fsync" and is_file)]
        chosen = [e for e in chosen if op.began is None or e.op < op.began]
        while chosen:
            effect = chosen.pop()
            if effect not in self.forced | self.stranded:
                self.forced.add(effect)
                chosen += effect.needs

    def images(self, most):
        """Every crash state, apart from those of rule 8."""
        states = [{}]
        for effect in self.effects:
            ways = ["kept"] if effect in self.forced else ["kept", "lost"]
            if effect.kind == "data" and effect not in self.forced:
                ways += ["garbled"] * (self.model.garbage and bool(effect.new))
                ways += ["destroyed"] * (
                    not self.device.powersafe and not self.model.copies_on_write
                )
            needs = effect.needs - self.stranded
            states = [
                state | {effect: way}
                for state, way in product(states, ways)
                if way == "lost" or all(state[need] == "kept" for need in needs)
            ]
            if len(states) > most:
                raise TooManyStatesError
        return {self.image(state) for state in states}

    def image(self, state):
        entries, sizes, contents = {}, {}, {}
        for inode, node in self.base.nodes.items():
            if isinstance(node, Directory):
                entries |= {(inode, name): child for name, child in node.entries.items()}
            else:
                sizes[inode], contents[inode] = node.size, bytearray(node.read())
        for effect, way in state.items():
            content = contents.setdefault(effect.inode, bytearray())
            content.extend(bytes(8 * BLOCK - len(content)))
            if way == "lost":
                continue
            entries |= effect.entries
            if effect.kind in ("grow", "resize"):
                sizes[effect.inode] = effect.size
            if effect.kind == "resize":
                del content[-(-effect.size // BLOCK) * BLOCK :]
            elif effect.kind == "data" and way == "kept":
                content[effect.offset : effect.offset + self.unit] = effect.data
            elif effect.kind == "data":
                whole = range(effect.offset, effect.offset + self.unit)
                span = effect.new if way == "garbled" else whole
                content[span.start : span.stop] = b"\xa5" * len(span)
        found, folders = [], [("", ROOT)]
        for prefix, folder in folders:
            for (directory, name), inode in entries.items():
                if directory != folder or inode is None:
                    continue
                if isinstance(self.recording.live.nodes[inode], Directory):
                    folders.append((f"{prefix}{name}/", inode))
                    found.append((prefix + name, None))
                else:
                    size = sizes.get(inode, 0)
                    data = bytes(contents.get(inode, b"")).ljust(size, b"\0")[:size]
                    found.append((prefix + name, data))
        return frozenset(found)


def listing(tree):
    """A tree in the form that `Rules.images` gives."""
    return frozenset(
        (path, node.read() if isinstance(node, File) else None) for path, _, node in tree.walk()
    )
