"""Random sequences of file operations, for Hypothesis to generate and shrink."""

from collections.abc import Callable, Sequence
from random import Random
from typing import NamedTuple, TypeVar

from hypothesis import strategies as st

from faultfs.trace.operations import Allocate, Link, Remove, Rename, Sync, Trace, Truncate, Write
from faultfs.trace.recording import Recording
from faultfs.trace.tree import ROOT, Directory, File, Node

T = TypeVar("T")

MAX_STEPS = 16
_NAMES = ("a", "b", "c", "d", "e")
_OFFSETS = (0, 100, 512, 1000, 4000, 4096, 5000, 8192, 13000)
_LENGTHS = (100, 1, 512, 700, 4096, 5000, 8192, 12000)


class Step(NamedTuple):
    """The numbers pick among what exists at that point, so any list of steps can be run."""

    kind: str
    first: int
    second: int
    third: int


def _pick(items: Sequence[T], number: int) -> T:
    return items[number % len(items)]


class _Builder:
    """Each public method is a kind of step. One that does not apply does nothing."""

    def __init__(self) -> None:
        setup = Recording()
        folder = setup.create(ROOT, "d", "directory", 0o755)
        setup.create(ROOT, "e", "directory", 0o755)
        for directory, name, size in ((ROOT, "a", 8192), (ROOT, "b", 100), (folder, "a", 5000)):
            setup.emit(Write(setup.create(directory, name), 0, Random(size).randbytes(size)))
        self.recording = Recording(setup.snapshot())
        self._emit = self.recording.emit

    def _inode(self, kind: type[Node], number: int) -> int:
        """Recent inodes are likelier, so that steps build on each other."""
        live = self.recording.live
        found = {inode for _, inode, node in live.walk() if isinstance(node, kind)}
        inodes = sorted(found | ({ROOT} if kind is Directory else set()), reverse=True)
        return _pick([*inodes[:1], *inodes], number) if inodes else self._new_file()

    def _new_file(self) -> int:
        return self.recording.create(ROOT, f"f{len(self.recording.ops)}")

    def _entry(self, number: int) -> tuple[int, str, int] | None:
        live = self.recording.live
        entries = [
            (live.lookup(path.rpartition("/")[0]) or ROOT, path.rpartition("/")[2], inode)
            for path, inode, _ in live.walk()
        ]
        return _pick(sorted(entries, key=lambda entry: -entry[2]), number) if entries else None

    def _place(self, first: int, second: int) -> tuple[int, str, Node | None]:
        live = self.recording.live
        directory = ROOT if first % 2 == 0 else self._inode(Directory, first // 2)
        name = _pick(_NAMES, second)
        inode = live.directory(directory).entries.get(name)
        return directory, name, None if inode is None else live.nodes[inode]

    def _holds(self, top: int, inode: int) -> bool:
        node = self.recording.live.nodes[top]
        children = node.entries.values() if isinstance(node, Directory) else ()
        return top == inode or any(self._holds(child, inode) for child in children)

    def _write(self, inode: int, offset: int, number: int) -> None:
        data = Random(len(self.recording.ops)).randbytes(_pick(_LENGTHS, number))
        self._emit(Write(inode, offset, data))

    def nothing(self, step: Step) -> None:
        """What a step shrinks to."""

    def create(self, step: Step) -> None:
        directory, name, taken = self._place(step.first, step.second)
        inode = self.recording.create(directory, f"f{len(self.recording.ops)}" if taken else name)
        if step.third:
            self._write(inode, 0, step.third)

    def mkdir(self, step: Step) -> None:
        directory, name, taken = self._place(step.first, step.second)
        if not taken:
            self.recording.create(directory, name, "directory", 0o755)

    def symlink(self, step: Step) -> None:
        directory, name, taken = self._place(step.first, step.second)
        if not taken:
            self.recording.create(directory, name, "symlink", 0o777, f"to{step.third}")

    def link(self, step: Step) -> None:
        directory, name, taken = self._place(step.second, step.third)
        if not taken:
            self._emit(Link(directory, name, self._inode(File, step.first)))

    def remove(self, step: Step) -> None:
        if entry := self._entry(step.first):
            node = self.recording.live.nodes[entry[2]]
            if not (isinstance(node, Directory) and node.entries):
                self._emit(Remove(*entry[:2]))

    def rename(self, step: Step) -> None:
        directory, name, taken = self._place(step.second, step.third)
        if not (entry := self._entry(step.first)) or self._holds(entry[2], directory):
            return
        if isinstance(self.recording.live.nodes[entry[2]], Directory):
            fits = not taken or (isinstance(taken, Directory) and not taken.entries)
        else:
            fits = not isinstance(taken, Directory)
        if fits:
            self._emit(Rename(*entry[:2], directory, name))

    def write(self, step: Step) -> None:
        self._write(self._inode(File, step.first), _pick(_OFFSETS, step.second), step.third)

    def append(self, step: Step) -> None:
        inode = self._inode(File, step.first)
        self._write(inode, self.recording.live.file(inode).size, step.third)

    def dsync_write(self, step: Step) -> None:
        (self.write if step.second % 2 else self.append)(step)
        self._emit(Sync(self._inode(File, step.first), "write"))

    def truncate(self, step: Step) -> None:
        size = _pick((0, *_OFFSETS), step.second)
        self._emit(Truncate(self._inode(File, step.first), size))

    def allocate(self, step: Step) -> None:
        self._emit(Allocate(self._inode(File, step.first), _pick(_OFFSETS[1:], step.second)))

    def sync_file(self, step: Step) -> None:
        self._emit(Sync(self._inode(File, step.first), "fdatasync" if step.second % 2 else "fsync"))

    def sync_directory(self, step: Step) -> None:
        inode = self._inode(Directory, step.first)
        self._emit(Sync(inode, "fdatasync" if step.second % 4 == 3 else "fsync"))

    def sync_all(self, step: Step) -> None:
        self._emit(Sync(ROOT, "all"))


_WEIGHTS = {
    "nothing": 1,
    "append": 4,
    "write": 4,
    "create": 4,
    "rename": 5,
    "sync_file": 5,
    "sync_directory": 3,
    "truncate": 3,
    "remove": 2,
    "link": 2,
    "mkdir": 2,
    "dsync_write": 2,
    "allocate": 1,
    "symlink": 1,
    "sync_all": 1,
}
_NUMBERS = st.sampled_from(range(40))
_KINDS = st.sampled_from([kind for kind, weight in _WEIGHTS.items() for _ in range(weight)])
SEQUENCES = st.lists(
    st.builds(Step, _KINDS, _NUMBERS, _NUMBERS, _NUMBERS), min_size=6, max_size=MAX_STEPS
)


def trace_of(steps: Sequence[Step]) -> Trace:
    """Every such trace starts from the same tree."""
    builder = _Builder()
    for step in steps:
        take: Callable[[Step], None] = getattr(builder, step.kind)
        take(step)
    return builder.recording.trace()
