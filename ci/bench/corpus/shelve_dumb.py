"""Add one key to a shelf kept in dbm.dumb. The keys that were there must survive."""

import dbm.dumb
import shelve

OLD = {"apple": 1, "pear": 2}
NEW = {**OLD, "plum": 3}


def open_shelf(root):
    return shelve.Shelf(dbm.dumb.open(str(root / "shelf"), "c"))


def setup(root):
    with open_shelf(root) as shelf:
        shelf.update(OLD)


def workload(root, ack):
    with open_shelf(root) as shelf:
        shelf["plum"] = 3
    ack("closed")


def check(root, acked):
    with open_shelf(root) as shelf:
        assert dict(shelf) in ([NEW] if acked else [OLD, NEW])
