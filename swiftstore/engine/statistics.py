"""What a store has done since it was opened, and how it stands."""

from dataclasses import dataclass


@dataclass(slots=True)
class Counters:
    """Totals since the store was opened. Each rises just before the I/O that it counts."""

    creations: int = 0
    recoveries: int = 0
    """Opens that found the store not closed."""
    replayed_commits: int = 0
    commits: int = 0
    groups: int = 0
    """Writes to the log."""
    shared_groups: int = 0
    """Writes to the log that held several commits."""
    largest_group: int = 0
    log_syncs: int = 0
    checkpoints: int = 0
    checkpoint_seconds: float = 0.0
    longest_checkpoint_seconds: float = 0.0
    cache_hits: int = 0
    cache_misses: int = 0
    cache_flushes: int = 0
    """Pages of messages written, by eviction or by a checkpoint."""
    evictions: int = 0
    """Pages dropped from the cache to make room."""
    growths: int = 0
    reused_pages: int = 0
    """Pages written that had another owner before."""
    multi_page_writes: int = 0
    """Segments written that hold a message longer than a page."""
    backups: int = 0
    shrinks: int = 0
    purges: int = 0
    """Purges and deletions of a queue."""


@dataclass(slots=True, kw_only=True)
class Statistics(Counters):
    """The counters at one moment, with the store's size at that moment."""

    last_commit: int
    queues: int
    messages: int
    pages: int
    pages_used: int
    pages_free: int
    pages_cached: int
    log_bytes: int
    """Bytes of log in use since the last checkpoint."""

    @property
    def mean_group(self) -> float:
        return self.commits / self.groups if self.groups else 0.0
