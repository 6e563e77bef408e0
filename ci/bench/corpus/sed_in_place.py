"""Edit a configuration file with sed -i."""

import subprocess

OLD = "port = 8000\nworkers = 4\n"
NEW = "port = 9000\nworkers = 4\n"


def setup(root):
    (root / "app.conf").write_text(OLD)


def workload(root, ack):
    subprocess.run(["sed", "-i", "s/8000/9000/", "app.conf"], cwd=root, check=True)
    ack("edited")


def check(root, acked):
    assert (root / "app.conf").read_text() in ([NEW] if acked else [OLD, NEW])
