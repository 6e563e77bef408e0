import os
import signal
import subprocess

import faultfs

BIN = subprocess.check_output(["pg_config", "--bindir"], text=True).strip()
COMMIT = os.environ.get("SYNCHRONOUS_COMMIT", "on")
ADDRESS = "-h 127.0.0.1 -p {port}"

postgres = faultfs.Server(
    # By now, the number in postmaster.pid may belong to another process.
    f"rm -f data/postmaster.pid; {BIN}/postgres -D data {ADDRESS} -k '' -c shared_buffers=1MB "
    f"-c synchronous_commit={COMMIT} -c wal_writer_delay=10s -c autovacuum=off",
    ready=f"{BIN}/pg_isready {ADDRESS}",
    user="postgres",
    stop=signal.SIGINT,
)


def sql(statement):
    return postgres.run(f"{BIN}/psql {ADDRESS} -d postgres -qAt -v ON_ERROR_STOP=1", statement)


def setup(root):
    postgres.run(f"{BIN}/initdb --no-sync --auth=trust --wal-segsize=1 -D data")
    with postgres:
        sql("CREATE TABLE orders (number integer)")


def workload(root, ack):
    with postgres:
        for number in ("1", "2"):
            sql(f"INSERT INTO orders VALUES ({number})")
            ack(number)


def check(root, acked):
    with postgres:
        assert set(acked) <= set(sql("SELECT number FROM orders").split())
