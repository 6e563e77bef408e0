import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
README = (ROOT / "README.md").read_text()


def block_with(words):
    (block,) = [b for b in re.findall(r"```\w+\n(.*?)```", README, re.DOTALL) if words in b]
    return block


def run(folder, *argv):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    options = {"cwd": folder, "env": os.environ | {"PATH": path}, "text": True}
    return subprocess.run(argv, capture_output=True, check=False, **options)


def test_the_producer_and_consumer_run(tmp_path):
    result = run(tmp_path, sys.executable, "-c", block_with("import swiftstore"))
    assert result.stdout == "b'bill for tea'\n", result.stderr


def test_the_pytest_example_finds_a_save_in_place(tmp_path):
    yours = (
        "def save(root, text): (root / 'f').write_text(text)\n"
        "def load(root): return (root / 'f').read_text()\n"
    )
    (tmp_path / "test_it.py").write_text(yours + block_with("crashtest("))
    result = run(tmp_path, sys.executable, "-m", "pytest")
    assert "FAILED corrupt" in result.stdout


@pytest.mark.needs("strace")
def test_the_shell_example_finds_that_sed_syncs_nothing(tmp_path):
    result = run(tmp_path, "sh", "-c", block_with("faultfs run"))
    assert result.returncode == 1, result.stderr
    assert "power loss" in result.stdout


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda p: p.name
)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.mark.needs("strace")
def test_the_five_methods_find_that_sqlite_does_not_sync_the_removal_of_its_journal(tmp_path):
    (tmp_path / "mine.py").write_text(adapter := block_with("KeyValueMachine"))
    command = re.search("# (faultfs .*)", adapter)[1]
    result = run(tmp_path, *command.split(), "--model", "ext4", "--fail-fast", "--workers", "1")
    assert result.returncode == 1, result.stderr
    assert "db-journal" in result.stdout
    assert "b'a': absent" in result.stdout
