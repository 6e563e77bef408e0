"""Damage at rest: chooses it where it can matter, and applies it."""

from collections.abc import Iterator, Sequence
from itertools import cycle, islice
from random import Random

from faultfs.explore import Crash, Damage, Kill, State
from faultfs.explore.sampling import from_all_over
from faultfs.faults.fault import Fault
from faultfs.trace.tree import BLOCK, ZEROS, Directory, File, Tree

FAULT = Fault(
    name="damage",
    title="damage at rest",
    meaning="One file gets a flipped bit, a zeroed or misdirected sector, or is cut short or "
    "missing. Recovery may refuse it, but must not serve wrong data.",
    advice="Keep a checksum that covers the data, its place and its length, and refuse or repair "
    "whatever does not match it.",
    in_all=False,
)

_ATTEMPTS = 20
_KINDS = ("bit",) * 5 + ("zeroed",) * 3 + ("misdirected",) * 4 + ("cut-short",) * 2 + ("missing",)


class AtRest(Kill):
    """What a kill leaves, and then `Crash.damage` does to it."""

    def image(self, crash: Crash) -> Tree:
        files = super().image(crash)
        return (crash.damage and damaged(files, crash.damage)) or files


class Damages:
    """The `StateSource` of damage after a trace has ended.

    A kind is one sort of damage to one of `groups`, each of which lists files that are alike.
    """

    exhaustive = False

    def __init__(
        self,
        space: AtRest,
        groups: Sequence[Sequence[str]],
        sector_bytes: int,
        seed: int,
        effort: int,
    ) -> None:
        end = len(space.trace.ops)
        self.cuts = range(end, end + 1)
        self._files = space.image(Crash("kill", end))
        self._kinds = [(group, kind) for group in groups for kind in dict.fromkeys(_KINDS)]
        self.kind_count = len(self._kinds)
        self._sector_bytes, self._seed, self._effort = sector_bytes, seed, effort

    def states(self) -> Iterator[State]:
        random = Random(self._seed)
        numbers = cycle(from_all_over(range(self.kind_count), random))
        for number in islice(numbers, max(self._effort, self.kind_count)):
            group, kind = self._kinds[number]
            for _ in range(_ATTEMPTS):  # such as zeroing what is zero, which changes nothing
                path = random.choice(group)
                damage = choose_damage(self._files, self._sector_bytes, random, path, kind)
                if image := damage and damaged(self._files, damage):
                    break
            image, crash = image or self._files, Crash("kill", self.cuts.start, damage=damage)
            yield State(crash, image, image.digest(), self.cuts, (number,))


def choose_damage(
    tree: Tree, sector_bytes: int, random: Random, path: str = "", kind: str = ""
) -> Damage | None:
    files = {path: node for path, _, node in tree.walk() if isinstance(node, File)}
    if not files:
        return None
    path, kind = path or random.choice(list(files)), kind or random.choice(_KINDS)
    size = files[path].size
    if kind == "missing" or not size:
        return Damage("missing", path, 0, size)
    offset = _telling_byte(files[path], random)
    if kind == "bit":
        return Damage("bit", path, offset, 1, bit=random.randrange(8))
    if kind == "cut-short":
        offset = random.choice((0, offset, offset, offset - offset % BLOCK))
        return Damage("cut-short", path, offset, size - offset)
    offset -= offset % sector_bytes
    length = min(sector_bytes, size - offset)
    source_path = random.choice((path, random.choice(list(files))))
    if kind == "zeroed" or not files[source_path].size:
        return Damage("zeroed", path, offset, length)
    source = _telling_byte(files[source_path], random)
    source -= source % sector_bytes
    return Damage("misdirected", path, offset, length, 0, source_path, source)


def _telling_byte(file: File, random: Random) -> int:
    """Mostly a byte among data, since most of a preallocated file is zeros that nobody reads."""
    written = file.written()
    if not written or random.random() < 0.1:
        return random.randrange(file.size)
    index = random.choice(written)
    block = file.block(index) or ZEROS
    start, end = BLOCK - len(block.lstrip(b"\0")), len(block.rstrip(b"\0"))
    within = random.randrange(start, end) if start < end else random.randrange(BLOCK)
    return min(index * BLOCK + within, file.size - 1)


def damaged(tree: Tree, damage: Damage) -> Tree | None:
    """A damaged copy of `tree`, or None if it has no such place or the damage changes nothing."""
    inode, source = tree.lookup(damage.path), tree.lookup(damage.source_path or damage.path)
    if inode is None or source is None or min(damage.offset, damage.source_offset) < 0:
        return None
    file, source_file = tree.nodes[inode], tree.nodes[source]
    if not (isinstance(file, File) and isinstance(source_file, File)):
        return None
    if damage.kind == "missing":
        folder, _, name = damage.path.rpartition("/")
        parent = tree.lookup(folder)
        assert parent is not None
        entries = tree.directory(parent).entries
        rest = {other: entries[other] for other in entries if other != name}
        return tree.replacing(parent, Directory(rest, tree.directory(parent).mode))
    if damage.offset >= file.size:
        return None
    file = file.copy()
    if damage.kind == "cut-short":
        file.truncate(damage.offset)
        return tree.replacing(inode, file)
    old = file.read(damage.offset, damage.length)
    if damage.kind == "bit":
        new = bytes(byte ^ 1 << damage.bit % 8 for byte in old)
    elif damage.kind == "zeroed":
        new = bytes(len(old))
    else:
        new = source_file.read(damage.source_offset, len(old)).ljust(len(old), b"\0")
    file.write(damage.offset, new)
    return None if new == old else tree.replacing(inode, file)
