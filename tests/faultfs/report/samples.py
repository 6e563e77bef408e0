"""Reports to render."""

from msgspec import structs

from faultfs.engine.case import Case
from faultfs.report.schema import (
    Cell,
    Cost,
    Coverage,
    Evidence,
    Finding,
    Mode,
    Operation,
    Report,
    Scope,
    Step,
)

GUARANTEES = ["opens", "atomic", "prefix", "durable", "stable", "sound-files", "honest"]
FAULTS = ["kill", "power", "recovery", "short", "enospc", "eio", "fsync", "damage"]
MODELS = ["ext4", "xfs", "btrfs", "ext4-writeback", "posix"]
MARKUP = (
    "</script><img src=x onerror=alert(1)>]]>&amp; [a](b) **c** | ``` {{7*7}} [red]x "
    "\x1b[2J\0\udcff\u202e\n# end"
)


def finding(**changes):
    operations = [
        Operation("write", "transaction.log", "write 61 B at 4096", "durable", "log.py:70", 0),
        Operation("sync", "transaction.log", "fdatasync", "", "log.py:75", 0),
        Operation("ack", "", "acknowledge #1", "", "", 0),
        Operation("size", "page.db", "grow to 8192", "kept", "pages.py:30", 1),
        Operation("write", "page.db", "write 2048 B at 4096", "lost", "cache.py:88", 1),
        Operation("write", "page.db", "write 2048 B at 6144", "torn", "cache.py:88", 1),
        Operation("write", "page.db", "write header", "kept", "checkpoint.py:41", 1),
        Operation("name", "transaction.log", "rename", "kept", "checkpoint.py:44", 1),
        Operation("cut", "", "power lost", "", "", 1),
        Operation("sync", "page.db", "fsync", "later", "checkpoint.py:47", 1),
    ]
    base = Finding(
        id="9f2c",
        kind="lost",
        fault="power",
        models=["ext4", "posix"],
        mode="force-sync",
        guarantee="durable",
        summary="An acknowledged commit is gone.",
        steps=2,
        history=[Step('put("a", 1 byte)', "acknowledged"), Step("checkpoint()", "power lost here")],
        operations=operations,
        expected="a: [#1]",
        recovered="a: []",
        advice=["Sync `page.db` before the header at checkpoint.py:41."],
    )
    return structs.replace(base, **changes)


def long_finding(length=10_000, files=3):
    operations = [
        Operation("write", f"file{n % files}", f"write 8 B at {n}", "durable", f"w.py:{n}")
        for n in range(length)
    ]
    operations[length // 2] = Operation("write", "file0", "the lost write", "lost", "bug.py:7")
    return finding(id="long", history=[], operations=[*operations, Operation("cut", "", "cut")])


def case(of):
    return Case(kind="program", target={"summary": of.summary}, finding=of, files=[])


def verify_report(*findings, **changes):
    def mode(lost, rates, syncs, setting, bound="nothing acknowledged"):
        costs = [Cost(n, float(rates[i]), float(syncs[i]), 1.0) for i, n in enumerate((1, 32))]
        return Mode(
            states_checked=8000,
            acked_lost_max=lost,
            setting=setting,
            bound=bound,
            configured=bool(lost),
            costs=costs,
            phases={"checkpoint": 900, "growth": 40},
        )

    modes = {
        "force-sync": mode(0, (2100, 31000), (1, 0.05), "sync=on"),
        "group-commit": mode(0, (600, 18000), (1, 0.03), "sync=on delay=1"),
        "no-sync": mode(7, (64000, 58000), (0, 0), "sync=off", "9,000 commits or 4 MB"),
    }
    outcomes = {("no-sync", "power", "durable"): "allowed"}
    outcomes |= {(f.mode, f.fault, f.guarantee): f.kind for f in findings}
    grid = [
        Cell(mode=m, fault=f, guarantee=g, outcome=outcomes.get((m, f, g), "pass"), states=1000)
        for m in modes
        for f in FAULTS
        for g in GUARANTEES
    ]
    base = Report(
        command="verify",
        target="shop:Machine",
        date="2026-03-04T05:06:07+00:00",
        seed=1,
        states_checked=24000,
        seconds=9.8,
        modes=modes,
        guarantees={name: f"The statement of {name}." for name in GUARANTEES},
        grid=grid,
        findings=list(findings),
        allowed_losses=[finding(id="a110", mode="no-sync", advice=[])],
        coverage=[
            Coverage(mode=m, fault=f, kinds=10, kinds_tried=10, cuts=500, cuts_tried=375)
            for m in modes
            for f in FAULTS
        ],
        scope=Scope(histories=300, cut_points=9000, faults=FAULTS, not_tested=["4 KiB sectors"]),
    )
    return structs.replace(base, **changes)


def run_report(*findings, **changes):
    broken = {model: f.kind for f in findings for model in f.models}
    grid = [Cell(fault="kill", outcome="pass", states=4)]
    grid += [Cell(fault="power", model=m, outcome=broken.get(m, "pass"), states=9) for m in MODELS]
    base = Report(
        command="run",
        target="save.py",
        seed=0,
        states_checked=20,
        grid=grid,
        findings=[structs.replace(f, mode="", guarantee="") for f in findings],
        scope=Scope(histories=1, cut_points=5, distinct_states=20, exhaustive=True, models=MODELS),
    )
    return structs.replace(base, **changes)


def report_with(text):
    """A report that has `text` in every place that a user can fill."""
    fields = ("id", "mode", "guarantee", "fault", "summary", "expected", "recovered", "error")
    found = finding(
        **dict.fromkeys(fields, text),
        models=[text],
        advice=[text],
        cut_short=[text],
        file=text,
        history=[Step(text, text)],
        operations=[Operation("write", text, text, "lost", text, 0), Operation("cut", "", text)],
    )
    mode = Mode(
        states_checked=1,
        promise=text,
        setting=text,
        bound=text,
        phases={text: 1},
        costs=[Cost(1, 1, 1, 1)],
    )
    return Report(
        command="verify",
        target=text,
        date=text,
        planted=text,
        caps=[text],
        evidence={text: Evidence(False, text, required=False)},
        seed=0,
        versions={text: text},
        modes={text: mode},
        guarantees={text: text},
        grid=[Cell(mode=text, fault=text, guarantee=text, outcome="lost", states=1)],
        findings=[found],
        inconclusive=[text],
        scope=Scope(faults=[text], models=[text], devices=[text], not_tested=[text]),
        notes=[text],
    )
