"""Two SQLite transactions with the default settings: a rollback journal and synchronous=FULL."""

import sqlite3
from contextlib import closing


def connect(root):
    db = sqlite3.connect(root / "bank.db")
    db.execute("PRAGMA journal_mode=DELETE")
    db.execute("PRAGMA synchronous=FULL")
    return closing(db)


def setup(root):
    with connect(root) as db, db:
        db.execute("CREATE TABLE account (balance INTEGER)")
        db.execute("CREATE TABLE payment (number INTEGER)")
        db.execute("INSERT INTO account VALUES (100)")


def workload(root, ack):
    with connect(root) as db:
        for number in (1, 2):
            with db:
                db.execute("UPDATE account SET balance = balance - 10")
                db.execute("INSERT INTO payment VALUES (?)", (number,))
            ack(number)


def check(root, acked):
    with connect(root) as db:
        assert db.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        payments = [number for (number,) in db.execute("SELECT number FROM payment")]
        (balance,) = db.execute("SELECT balance FROM account").fetchone()
    assert payments in ([], [1], [1, 2])
    assert balance == 100 - 10 * len(payments)
    assert set(acked) <= set(payments)
