"""Remove a TinyDB document, so that the JSON file is rewritten shorter than it was."""

from tinydb import Query, TinyDB


def setup(root):
    with TinyDB(root / "db.json") as db:
        db.insert_multiple({"name": name} for name in ("apple", "pear", "plum"))


def workload(root, ack):
    with TinyDB(root / "db.json") as db:
        db.remove(Query().name == "pear")
        ack("removed")


def check(root, acked):
    with TinyDB(root / "db.json") as db:
        names = [document["name"] for document in db.all()]
    assert names in (["apple", "pear", "plum"], ["apple", "plum"])
    if acked:
        assert "pear" not in names
