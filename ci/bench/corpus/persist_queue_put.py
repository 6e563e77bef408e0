"""Put two jobs on a persist-queue file queue."""

from persistqueue import Queue

JOBS = ["job 0", "job 1", "job 2"]


def setup(root):
    Queue(str(root / "queue")).put(JOBS[0])


def workload(root, ack):
    queue = Queue(str(root / "queue"))
    for job in JOBS[1:]:
        queue.put(job)
        ack(job)


def check(root, acked):
    queue = Queue(str(root / "queue"))
    jobs = [queue.get(block=False) for _ in range(queue.qsize())]
    assert jobs in (JOBS[:1], JOBS[:2], JOBS)
    assert set(acked) <= set(jobs)
