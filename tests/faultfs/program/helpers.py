"""Small programs, and short ways to examine them."""

import os
from dataclasses import fields

from faultfs.engine.run import RunOptions
from faultfs.program import Options, Program, examine


def run(workload, check, setup=None, reads=False, resume=None, **options):
    parts = {"workload": workload, "check": check, "setup": setup, "resume": resume}
    where = {f.name: options.pop(f.name) for f in fields(RunOptions) if f.name in options}
    program = Program(**parts, reads=reads, name="test")
    return examine(program, Options(**options), RunOptions(**where))[0]


def grid(report):
    return {f"{c.fault}:{c.model}" if c.model else c.fault: c.outcome for c in report.grid}


def sync(path):
    descriptor = os.open(path, os.O_RDONLY)
    os.fsync(descriptor)
    os.close(descriptor)


def old_file(root):
    (root / "file").write_text("old")


def old_or_new(root, acked):
    assert (root / "file").read_text() in (["new"] if acked else ["old", "new"])


def overwrite(root, ack):
    (root / "file").write_text("new")
    ack("saved")


def replace_carelessly(root, ack):
    (root / "draft").write_text("new")
    os.rename(root / "draft", root / "file")
    ack("saved")


def replace_safely(root, ack):
    (root / "draft").write_text("new")
    sync(root / "draft")
    os.rename(root / "draft", root / "file")
    sync(root)
    ack("saved")
