"""What overlapping calls may have done. It knows only when each began and returned.

Time is a count of ticks: one passes whenever a call begins or returns. Every body is unique.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import combinations, pairwise
from math import inf
from typing import NamedTuple

Entry = tuple[str, bytes]
"""A queue's name and a message's body."""
Holdings = tuple[Entry, ...]
"""All messages, queue by queue, in the order of gets."""


class Commit(NamedTuple):
    began: int
    puts: tuple[Entry, ...] = ()
    taken: tuple[Entry, ...] = ()
    may_take: tuple[str, ...] = ()
    """For a get that has not returned: its queue, once for each message that it asked for."""
    acknowledged: float = inf


@dataclass(frozen=True)
class Promises:
    """The commits of one process, and which of them a crash must leave."""

    found: Holdings = ()
    """What the process found when it opened the store."""
    commits: tuple[Commit, ...] = ()
    synced: int = 0
    """What was acknowledged before this tick survives a power loss in any mode."""
    backups: Mapping[str, "Holdings"] = field(default_factory=dict)
    """The newest backup that was reported as done, by its name."""

    @cached_property
    def places(self) -> dict[Entry, tuple[Commit, int]]:
        """Each message with the commit that put it, and its place in that."""
        commits = Commit(-1, self.found, acknowledged=-1), *self.commits
        return {entry: (c, place) for c in commits for place, entry in enumerate(c.puts)}

    def goes_before(self, first: Entry, second: Entry) -> bool:
        """Whether a get must give `first` before `second`."""
        (commit, place), (other, other_place) = self.places[first], self.places[second]
        is_earlier = place < other_place if commit is other else commit.acknowledged < other.began
        return is_earlier and first[0] == second[0]

    def is_in_order(self, entries: Sequence[Entry]) -> bool:
        """Also, no message comes between two that one commit has put into a queue."""
        if any(self.goes_before(b, a) for a, b in combinations(entries, 2)):
            return False
        owners = [(entry[0], self.places[entry][0].began) for entry in entries]
        return sum(a != b for a, b in pairwise(owners)) < max(len(set(owners)), 1)

    def fewest_lost(self, held: Holdings, since: float) -> int | None:
        """How many acknowledged commits `held` lacks, if the store held it at `since` or later."""
        wanted = set(held)
        ticks = sorted((c.acknowledged for c in self.commits if c.acknowledged < inf), reverse=True)
        for lost, tick in enumerate([inf, *ticks]):
            if tick >= since and any(_leaves(self.found, each, wanted) for each in self._at(tick)):
                return lost
        return None

    def _at(self, tick: float) -> Iterator[list[Commit]]:
        """Each set of commits that may have taken effect just before `tick`."""
        certain = [commit for commit in self.commits if commit.acknowledged < tick]
        running = [c for c in self.commits if c.began < tick <= c.acknowledged]
        for count in range(len(running) + 1):
            yield from ([*certain, *chosen] for chosen in combinations(running, count))

    @property
    def acknowledged(self) -> Holdings:
        """What the acknowledged commits leave, in the order in which they began."""
        commits = [commit for commit in self.commits if commit.acknowledged < inf]
        taken = {entry for commit in commits for entry in commit.taken}
        entries = [*self.found, *(entry for commit in commits for entry in commit.puts)]
        return tuple(sorted((e for e in entries if e not in taken), key=lambda entry: entry[0]))


def _leaves(found: Holdings, commits: Sequence[Commit], wanted: set[Entry]) -> bool:
    left = set(found).union(*(commit.puts for commit in commits))
    taken = set[Entry]().union(*(commit.taken for commit in commits))
    if not taken <= left or not wanted <= (left := left - taken):
        return False
    missing = Counter(queue for queue, _ in left - wanted)
    return not missing or missing <= Counter(q for commit in commits for q in commit.may_take)


@dataclass
class Get:
    """A get or a browse, and how long it kept its messages from the others."""

    queue: str
    limit: int
    began: int
    returned: float = inf
    entries: tuple[Entry, ...] = ()
    gave_back: float = inf
    """When its rollback returned."""
    ending: float = inf
    """When its commit or rollback was called."""


def passed_over(get: Get, others: Sequence[Get], promises: Promises) -> Entry | None:
    """A message that was free during all of a get that has returned, and that it owed."""
    held = {
        entry
        for other in others
        if other.began < get.returned and get.began < other.gave_back
        for entry in other.entries
    }
    for entry, (commit, _) in promises.places.items():
        is_free = entry[0] == get.queue and commit.acknowledged < get.began and entry not in held
        if is_free and (
            len(get.entries) < get.limit or any(promises.goes_before(entry, e) for e in get.entries)
        ):
            return entry
    return None


def text(entries: Sequence[Entry]) -> str:
    """A body begins with its name, such as `#3`."""
    names: dict[str, list[str]] = {}
    for queue, body in entries:
        names.setdefault(queue, []).append(ascii(body[:8].partition(b" ")[0])[2:-1])
    return " · ".join(f"{queue}: {', '.join(own)}" for queue, own in names.items()) or "nothing"
