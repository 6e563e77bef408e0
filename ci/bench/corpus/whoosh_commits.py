"""Commit documents to a Whoosh index. A commit may be lost, but the old document may not."""

from whoosh import fields, index


def add(store, word):
    with store.writer() as writer:
        writer.add_document(word=word)


def setup(root):
    add(index.create_in(str(root), fields.Schema(word=fields.ID(stored=True))), "old")


def workload(root, ack):
    for word in ("a", "b", "c"):
        add(index.open_dir(str(root)), word)


def check(root, acked):
    with index.open_dir(str(root)).searcher() as searcher:
        assert searcher.document(word="old") == {"word": "old"}
