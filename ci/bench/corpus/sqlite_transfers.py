"""Transfers between SQLite rows on different pages, under the pragma in PRAGMA.

A transfer may be lost, but never half done.
"""

import os
import sqlite3
from contextlib import closing


def connect(root):
    db = sqlite3.connect(root / "bank.db")
    db.execute(f"PRAGMA {os.environ['PRAGMA']}")
    return closing(db)


def setup(root):
    with connect(root) as db, db:
        db.execute("CREATE TABLE account (id INTEGER PRIMARY KEY, balance INTEGER, note BLOB)")
        db.executemany("INSERT INTO account VALUES (NULL, 100, zeroblob(500))", [()] * 40)


def workload(root, ack):
    with connect(root) as db:
        for n in range(1, 6):
            with db:
                db.execute("UPDATE account SET balance = balance - 10 WHERE id = ?", (n,))
                db.execute("UPDATE account SET balance = balance + 10 WHERE id = ?", (40 - n,))


def check(root, acked):
    with connect(root) as db:
        assert db.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        assert db.execute("SELECT sum(balance) FROM account").fetchone() == (4000,)
