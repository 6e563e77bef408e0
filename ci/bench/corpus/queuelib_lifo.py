"""Push an item larger than the write buffer onto a LifoDiskQueue that already holds one."""

from contextlib import closing

from queuelib import LifoDiskQueue

OLD = b"first request"
NEW = b"second request " * 700


def open_queue(root):
    return closing(LifoDiskQueue(str(root / "queue")))


def setup(root):
    with open_queue(root) as queue:
        queue.push(OLD)


def workload(root, ack):
    with open_queue(root) as queue:
        queue.push(NEW)
    ack("closed")


def check(root, acked):
    with open_queue(root) as queue:
        items = [queue.pop() for _ in range(len(queue))]
    assert items in ([[NEW, OLD]] if acked else [[OLD], [NEW, OLD]])
