"""One FIFO queue on SwiftStore and on each peer, at the same durability.

With `sync`, a call returns once its transaction is on the disk. Without it, a call survives the
process but not the machine. The peers keep only bodies: no priority, expiry or delivery count.

One peer promises less than the others: without `sync`, a power loss can corrupt LMDB's file. Its
fastest setting that rules this out, `metasync=False`, still syncs once for every commit.
"""

import os
import sqlite3
import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Protocol

import diskcache
import lmdb
import persistqueue
import rocksdict

import swiftstore


class Fifo(Protocol):
    def put(self, body: bytes, /) -> object: ...
    def get(self) -> object: ...
    def put_many(self, bodies: Sequence[bytes], /) -> object: ...
    def get_many(self, count: int, /) -> Sequence[object]: ...


Opened = tuple[Fifo, Callable[[], object]]
"""A queue, and what closes it."""


def open_swiftstore(path: Path, sync: bool) -> Opened:
    store = swiftstore.open(path, force_sync=sync)
    return store.queue("q"), store.close


class _Sqlite:
    """One connection behind a lock, which spares the sleeps of SQLite's busy handler."""

    def __init__(self, path: Path, sync: bool) -> None:
        self._lock = threading.Lock()
        self.db = sqlite3.connect(path / "q.db", isolation_level=None, check_same_thread=False)
        self.db.executescript(f"""
            PRAGMA locking_mode = EXCLUSIVE;
            PRAGMA journal_mode = WAL;
            PRAGMA synchronous = {"FULL" if sync else "NORMAL"};
            PRAGMA fullfsync = ON;
            PRAGMA secure_delete = OFF;
            PRAGMA cache_size = -4096;
            CREATE TABLE IF NOT EXISTS q (id INTEGER PRIMARY KEY, body BLOB);
        """)

    def put(self, body: bytes) -> None:
        with self._lock:
            self.db.execute("INSERT INTO q (body) VALUES (?)", (body,))

    def get(self) -> object:
        with self._lock:
            take = "DELETE FROM q WHERE id = (SELECT min(id) FROM q) RETURNING body"
            return self.db.execute(take).fetchall()[0][0]

    def put_many(self, bodies: Sequence[bytes]) -> None:
        with self._lock, self.db:
            self.db.execute("BEGIN")
            self.db.executemany("INSERT INTO q (body) VALUES (?)", zip(bodies))

    def get_many(self, count: int) -> Sequence[object]:
        with self._lock, self.db:
            self.db.execute("BEGIN")
            rows = self.db.execute("SELECT * FROM q ORDER BY id LIMIT ?", (count,)).fetchall()
            self.db.execute("DELETE FROM q WHERE id <= ?", (rows[-1][0],))
            return rows


def open_sqlite(path: Path, sync: bool) -> Opened:
    fifo = _Sqlite(path, sync)
    return fifo, fifo.db.close


class _Lmdb:
    """Appends under rising keys. Writing through the map is faster only where nothing is synced."""

    def __init__(self, path: Path, sync: bool) -> None:
        self.env = lmdb.open(str(path), map_size=2**34, sync=sync, writemap=not sync, meminit=False)
        self._tail = 0

    def put(self, body: bytes) -> None:
        with self.env.begin(write=True) as transaction:
            self._tail += 1
            transaction.put(self._tail.to_bytes(8), body, append=True)

    def get(self) -> object:
        with self.env.begin(write=True) as transaction:
            cursor = transaction.cursor()
            cursor.first()
            body = cursor.value()
            cursor.delete()
            return body

    def put_many(self, bodies: Sequence[bytes]) -> None:
        with self.env.begin(write=True) as transaction:
            items = [(key.to_bytes(8), body) for key, body in enumerate(bodies, self._tail + 1)]
            self._tail += len(items)
            transaction.cursor().putmulti(items, append=True)

    def get_many(self, count: int) -> Sequence[object]:
        with self.env.begin(write=True) as transaction:
            cursor = transaction.cursor()
            cursor.first()
            bodies = []
            for _ in range(count):
                bodies.append(cursor.value())
                cursor.delete()
            return bodies


def open_lmdb(path: Path, sync: bool) -> Opened:
    fifo = _Lmdb(path, sync)
    return fifo, fifo.env.close


class _Rocks:
    """Head and tail live in memory, so that no read has to step over deleted keys.

    Only the counters are locked, which leaves RocksDB free to group the writes.
    """

    def __init__(self, path: Path, sync: bool) -> None:
        options = rocksdict.Options(raw_mode=True)
        options.set_compression_type(rocksdict.DBCompressionType.none())
        options.set_recycle_log_file_num(4)
        self._writing = rocksdict.WriteOptions()
        self._writing.sync = sync
        self.db = rocksdict.Rdict(str(path), options)
        self.db.set_write_options(self._writing)
        self._lock = threading.Lock()
        self._head = self._tail = 0

    def put(self, body: bytes) -> None:
        with self._lock:
            key = self._tail.to_bytes(8)
            self._tail += 1
        self.db[key] = body

    def get(self) -> object:
        with self._lock:
            key = self._head.to_bytes(8)
            self._head += 1
        body = self.db[key]
        del self.db[key]
        return body

    def put_many(self, bodies: Sequence[bytes]) -> None:
        with self._lock:
            first = self._tail
            self._tail += len(bodies)
        batch = rocksdict.WriteBatch(raw_mode=True)
        for key, body in enumerate(bodies, first):
            batch[key.to_bytes(8)] = body
        self.db.write(batch, self._writing)

    def get_many(self, count: int) -> Sequence[object]:
        with self._lock:
            first = self._head
            self._head += count
        keys = [key.to_bytes(8) for key in range(first, first + count)]
        bodies: list[object] = self.db.get(keys)  # type: ignore[assignment, arg-type, unused-ignore]
        self.db.delete_range(keys[0], (first + count).to_bytes(8), self._writing)
        return bodies


def open_rocksdb(path: Path, sync: bool) -> Opened:
    fifo = _Rocks(path, sync)
    return fifo, fifo.db.close


class _Diskcache:
    """Every body stays in the database, since diskcache does not sync the files of large ones."""

    def __init__(self, path: Path, sync: bool) -> None:
        self.cache = diskcache.Cache(
            path,
            eviction_policy="none",
            disk_min_file_size=2**30,
            sqlite_synchronous=2 if sync else 1,
        )
        self._lock = threading.Lock()  # It spares the sleeps of SQLite's busy handler.

    def put(self, body: bytes) -> None:
        with self._lock:
            self.cache.push(body)

    def get(self) -> object:
        with self._lock:
            return self.cache.pull()[1]

    def put_many(self, bodies: Sequence[bytes]) -> None:
        with self._lock, self.cache.transact():
            for body in bodies:
                self.cache.push(body)

    def get_many(self, count: int) -> Sequence[object]:
        with self._lock, self.cache.transact():
            return [self.cache.pull()[1] for _ in range(count)]


def open_diskcache(path: Path, sync: bool) -> Opened:
    fifo = _Diskcache(path, sync)
    return fifo, fifo.cache.close


class _PersistQueue:
    """Its SQLite queue, which syncs every call and has no transaction of several messages."""

    def __init__(self, path: Path) -> None:
        self.queue = persistqueue.SQLiteQueue(str(path), multithreading=True)

    def put(self, body: bytes) -> None:
        self.queue.put(body)

    def get(self) -> object:
        return self.queue.get(block=False)

    def put_many(self, bodies: Sequence[bytes]) -> None:
        for body in bodies:
            self.put(body)

    def get_many(self, count: int) -> Sequence[object]:
        return [self.get() for _ in range(count)]


def open_persist_queue(path: Path, sync: bool) -> Opened:
    fifo = _PersistQueue(path)
    return fifo, fifo.queue.close


class _BareLoop:
    """The limit: one write and one sync a call, into blocks that the file system already holds."""

    BLOCK_BYTES, BLOCK_COUNT = 4096, 1024

    def __init__(self, path: Path) -> None:
        self.fd = os.open(path / "log", os.O_RDWR | os.O_CREAT)
        for block in range(self.BLOCK_COUNT):
            os.pwrite(self.fd, bytes(self.BLOCK_BYTES), block * self.BLOCK_BYTES)
        os.fsync(self.fd)
        self._block = 0

    def put(self, body: bytes = b"taken") -> bytes:
        self._block = (self._block + 1) % self.BLOCK_COUNT
        os.pwrite(self.fd, body, self._block * self.BLOCK_BYTES)
        os.fdatasync(self.fd)
        return body

    get = put

    def put_many(self, bodies: Sequence[bytes]) -> None:
        self.put(b"".join(bodies))

    def get_many(self, count: int) -> Sequence[object]:
        return [self.put()] * count


def open_bare_loop(path: Path, sync: bool) -> Opened:
    fifo = _BareLoop(path)
    return fifo, lambda: os.close(fifo.fd)


PEERS = {"SQLite": open_sqlite, "LMDB": open_lmdb, "RocksDB": open_rocksdb}
CORRUPTIBLE_WITHOUT_SYNC = {"LMDB"}
QUEUES = {"diskcache": open_diskcache, "persist-queue": open_persist_queue}
"""The libraries that are queues already."""
