"""Replace a file twice with atomicwrites 1.0.0."""

from atomicwrites import atomic_write

VERSIONS = [f"version {number}\n" * 100 for number in range(3)]


def setup(root):
    (root / "state.txt").write_text(VERSIONS[0])


def workload(root, ack):
    for number in (1, 2):
        with atomic_write(str(root / "state.txt"), overwrite=True) as file:
            file.write(VERSIONS[number])
        ack(number)


def check(root, acked):
    assert (root / "state.txt").read_text() in VERSIONS[max(acked, default=0) :]
