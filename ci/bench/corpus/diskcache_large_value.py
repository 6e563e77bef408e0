"""Cache a value large enough to get a file of its own beside the SQLite index.
A cache may forget an entry, but it must never return the wrong bytes."""

from diskcache import Cache

VALUE = b"0123456789" * 4000


def setup(root):
    Cache(str(root / "cache")).close()


def workload(root, ack):
    with Cache(str(root / "cache")) as cache:
        cache.set("report", VALUE)


def check(root, acked):
    with Cache(str(root / "cache")) as cache:
        assert cache.get("report") in (None, VALUE)
