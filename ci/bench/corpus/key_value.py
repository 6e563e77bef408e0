"""Durable commits to the key-value store that STORE names. None that returned may be lost."""

import os
from contextlib import contextmanager

HISTORY = [(b"k%d" % (n % 7), b"%d;" % n * (300 * (n % 5 + 1))) for n in range(20)]


@contextmanager
def leveldb(root):
    import plyvel

    with plyvel.DB(str(root / "db"), create_if_missing=True, write_buffer_size=1) as db:
        yield db.get, lambda key, value: db.put(key, value, sync=True)


@contextmanager
def lsm(root):
    import lsm

    with lsm.LSM(str(root / "db"), write_safety=2, mmap=0, multiple_processes=False) as db:
        yield lambda key: db[key] if key in db else None, db.insert  # noqa: SIM401


@contextmanager
def semidbm(root):
    import semidbm

    def put(key, value):
        db[key] = value
        db.sync()

    db = semidbm.open(str(root / "db"), "c", verify_checksums=True)
    yield lambda key: db[key] if key in db else None, put  # noqa: SIM401
    db.close()


@contextmanager
def unqlite(root):
    import unqlite

    def put(key, value):
        with db.transaction():
            db[key] = value

    with unqlite.UnQLite(str(root / "db")) as db:
        yield lambda key: db[key] if key in db else None, put  # noqa: SIM401


@contextmanager
def zodb(root):
    import ZODB

    def get(key):
        with db.transaction() as connection:
            return connection.root().get(key)

    def put(key, value):
        with db.transaction() as connection:
            connection.root()[key] = value

    db = ZODB.DB(str(root / "Data.fs"))
    yield get, put
    db.close()


opened = globals()[os.environ["STORE"]]


def setup(root):
    with opened(root) as (_, put):
        put(b"old", b"old")


def workload(root, ack):
    with opened(root) as (_, put):
        for n, (key, value) in enumerate(HISTORY):
            put(key, value)
            ack(n)


def check(root, acked):
    with opened(root) as (get, _):
        assert get(b"old") == b"old"
        found = {key: value for key in dict(HISTORY) if (value := get(key)) is not None}
    assert found in (dict(HISTORY[: len(acked)]), dict(HISTORY[: len(acked) + 1]))
