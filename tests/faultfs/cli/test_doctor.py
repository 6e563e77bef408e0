import sys

import pytest

import faultfs
from faultfs import __main__ as command
from faultfs.cli import main
from faultfs.status import WRONG_CALL


@pytest.mark.needs("strace")
def test_doctor_finds_that_the_recorders_work(capsys):
    assert main(["doctor"]) == 0
    said = capsys.readouterr().out
    for feature in "Python recorder", "strace recorder", "error faults", "source lines":
        assert f"works    {feature}" in said


def test_doctor_says_how_to_get_strace(capsys, monkeypatch):
    monkeypatch.setenv("PATH", "/nowhere")
    assert main(["doctor"]) == 0
    said = capsys.readouterr().out
    assert "missing  strace recorder" in said
    assert "apt install strace" in said
    assert "works    Python recorder" in said


def test_on_windows_the_command_and_the_library_say_that_it_is_not_supported(monkeypatch, capsys):
    monkeypatch.setattr(sys, "platform", "win32")
    assert command.main() == WRONG_CALL
    assert "does not support Windows" in capsys.readouterr().err
    with pytest.raises(ImportError, match="does not support Windows"):
        faultfs.__getattr__("crashtest")
