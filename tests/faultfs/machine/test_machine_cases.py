"""A case holds only its cause, and can be looked into."""

import json
import pdb
import traceback
from contextlib import suppress

import pytest
from hypothesis import strategies as st
from hypothesis.stateful import Bundle, rule

import faultfs
from faultfs.cli import main
from faultfs.engine.publish import publish
from faultfs.machine.verify import Options, examine
from tests.faultfs.machine.toys import BUGS, DamagedMachine, RegisterMachine, broken


class Forgetful(RegisterMachine):
    """Its second process in a history reads the store wrongly, however the first one ended."""

    weights = {"reopen": 0}  # noqa: RUF012

    def resume(self, recovered, crash):
        self.opens = getattr(self, "opens", 0) + 1
        super().resume(recovered, crash)

    @rule()
    def get(self):
        assert self.opens < 2 or not self.model

    @rule()
    def reopen(self):
        self.restart()


class Tidying(RegisterMachine):
    def open(self):
        self.disk.open("opened", create=True)
        with suppress(FileNotFoundError):
            self.disk.remove("marker")
        return super().open()

    @rule(value=st.binary(min_size=1))
    def set(self, value):
        self.disk.open("marker", create=True)
        self.disk.sync_directory()
        with self.committing(value):
            self.store.set(value)


class Odd(RegisterMachine):
    keys = Bundle("keys")

    @rule(target=keys, limit=st.just(float("inf")))
    def make(self, limit):
        return limit

    @rule(key=keys, data=st.data())
    def use(self, key, data):
        assert data.draw(st.dates()).year < 2001 or "mended" in BUGS


def saved_case(machine, out, **options):
    report, cases = examine(machine, Options(**{"examples": 4} | options))
    publish(report, cases, out)
    return out / report.findings[0].case


@pytest.mark.parametrize("faults", [["kill"], ["eio"]])
def test_a_crash_or_error_that_only_restarts_gives_way_to_a_rule_that_does(faults):
    (finding,) = examine(Forgetful, Options(examples=6, faults=faults))[0].findings
    assert finding.fault == "none"
    assert (finding.steps, "reopen()" in [step.text for step in finding.history]) == (3, True)


def test_one_cause_is_one_finding_in_every_mode_and_under_every_fault():
    class Twice(RegisterMachine):
        modes = {"one": faultfs.Mode(), "two": faultfs.Mode()}  # noqa: RUF012

    with broken("no-directory-sync"):
        report, _ = examine(Twice, Options(examples=12, models=["posix"]))
    assert [(f.fault, f.file, f.steps) for f in report.findings] == [("power", "value", 1)]
    assert {cell.mode for cell in report.grid if cell.outcome == "lost"} == {"one", "two"}


def test_keep_leaves_the_crashed_and_the_recovered_files(tmp_path):
    with broken("no-file-sync"):
        case = saved_case(Tidying, tmp_path, faults=["power"])
        assert main(["replay", str(case), "--keep", str(tmp_path / "kept")]) == 1
    assert (tmp_path / "kept" / "marker").exists()
    assert {path.name for path in (tmp_path / "kept-recovered").iterdir()} == {"opened", "value"}


def test_the_debugger_can_stop_where_it_fails(tmp_path, monkeypatch):
    stops = []
    monkeypatch.setattr(pdb, "post_mortem", lambda tb: stops.append(traceback.extract_tb(tb)[-1]))
    with broken("no-file-sync"):
        case = saved_case(RegisterMachine, tmp_path, faults=["power"])
        assert main(["replay", str(case), "--debug-at", "check"]) == 1
    assert [stop.name for stop in stops] == ["_load"]


def printed_test(case, capsys):
    capsys.readouterr()
    assert main(["replay", str(case), "--as-test"]) == 0
    names = {}
    exec(capsys.readouterr().out, names)
    (test,) = [value for name, value in names.items() if name.startswith("test_")]
    return test


@pytest.mark.parametrize(
    ("machine", "bug", "faults"),
    [
        (RegisterMachine, "no-directory-sync", ["power"]),
        (RegisterMachine, "ignores-count", ["short"]),
        (DamagedMachine, "ignores-checksum", ["damage"]),
        (Odd, "", ["kill"]),
    ],
)
def test_a_printed_test_fails_until_the_bug_is_mended(machine, bug, faults, tmp_path, capsys):
    with broken(bug):
        test = printed_test(saved_case(machine, tmp_path, faults=faults, examples=8), capsys)
        with pytest.raises(AssertionError):
            test()
    with broken("mended"):
        test()


def test_text_in_a_case_stays_text_in_its_test(tmp_path, capsys):
    with broken("no-directory-sync"):
        case = saved_case(RegisterMachine, tmp_path, faults=["power"])
    content = json.loads(case.read_text())
    content["finding"]["summary"] = "a\nraise SystemExit\rraise SystemExit"
    content["steps"][0]["rule"] = "set'); raise SystemExit #"
    case.write_text(json.dumps(content))
    with pytest.raises(faultfs.InconclusiveError, match="cannot run"):
        printed_test(case, capsys)()
    content["target"]["machine"] = "os; raise SystemExit:Machine"
    case.write_text(json.dumps(content))
    assert main(["replay", str(case), "--as-test"]) == 2


SCENARIO = """
def workload(root, ack):
    (root / "data").write_text("whole")
    ack("written")

def check(root, acked):
    (root / "checked").touch()
    assert not acked or (root / "data").read_text() == "whole"
"""


def test_a_programs_case_can_be_kept_debugged_and_printed(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "scenario.py").write_text(SCENARIO)
    options = "--recorder", "python", "--fault", "power", "--model", "ext4", "--workers", "1"
    assert main(["run", "scenario.py", *options]) == 1
    case, stops = min((tmp_path / "faultfs-report" / "cases").iterdir()), []
    monkeypatch.setattr(pdb, "post_mortem", stops.append)
    assert main(["replay", str(case), "--keep", "kept", "--debug-at", "check"]) == 1
    assert "check" in [frame.name for frame in traceback.extract_tb(stops[0])]
    kept = [(tmp_path / name / "checked").exists() for name in ("kept", "kept-recovered")]
    assert kept == [False, True]
    (tmp_path / "root").mkdir()
    with pytest.raises((AssertionError, FileNotFoundError)):
        printed_test(case, capsys)(tmp_path / "root", monkeypatch)
    assert (tmp_path / "root" / "checked").exists()
