"""The examples of docs/pytest.md, run as their reader would run them."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

DOCS = Path(__file__).parents[3] / "docs"
ONLY_OURS = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTEST_PLUGINS": "faultfs.pytest_plugin"}


@pytest.fixture
def project(tmp_path):
    ignored = shutil.ignore_patterns("__pycache__", "faultfs-report")
    return Path(shutil.copytree(DOCS / "examples/pytest", tmp_path / "project", ignore=ignored))


def run(folder, *arguments, plugins=ONLY_OURS):
    """Most runs leave out other plugins, which take long to load."""
    ran = subprocess.run(
        [sys.executable, "-m", *map(str, arguments)],
        cwd=folder,
        env=os.environ | plugins,
        capture_output=True,
        text=True,
        check=False,
    )
    return ran.returncode, ran.stdout + ran.stderr


def replay_of(output):
    return ["faultfs", "replay", re.search(r"faultfs replay (\S+)", output)[1]]


def fix(project):
    test = project / "test_settings.py"
    test.write_text(test.read_text().replace("load, save", "load, save_atomically as save"))


@pytest.mark.slow
def test_settings_fail_readably_replay_and_pass_once_atomic(project):
    status, output = run(project, "pytest", "-n1", "test_settings.py", plugins={})
    assert status == 1
    assert "expected   {'theme': 'light'} or {'theme': 'dark'}" in output
    assert "settings.py:10" in output
    assert "faultfs/testing" not in output
    status, said = run(project, *replay_of(output))
    assert (status, "still failing" in said) == (1, True), said

    fix(project)
    status, said = run(project, *replay_of(output))
    assert (status, ": fixed" in said) == (0, True), said
    assert run(project, "pytest", "test_settings.py")[0] == 0

    (project / "test_settings.py").write_text("def test_save():\n    pass\n")
    status, said = run(project, *replay_of(output))
    assert (status, "did not reach the call" in said) == (4, True), said


def test_journal_examples_pass(project):
    journal = project / "test_journal.py"
    journal.write_text(journal.read_text().replace("max_examples=10", "max_examples=2"))
    status, output = run(project, "pytest", "test_journal.py")
    assert (status, "2 passed" in output) == (0, True), output


def test_case_from_unittest_replays(project):
    journal = project / "test_journal.py"
    journal.write_text(journal.read_text().replace("flush=True", "flush=False"))
    status, output = run(project, "unittest", "test_journal")
    assert (status, "FAILED (failures=1)" in output) == (1, True), output
    assert run(project, *replay_of(output))[0] == 1


@pytest.mark.slow
def test_generated_input_is_never_called_fixed(project):
    journal = project / "test_journal.py"
    good = journal.read_text().replace("max_examples=10", "max_examples=1")
    journal.write_text(good.replace("flush=True", "flush=False"))
    _, output = run(project, "pytest", "test_journal.py", "-k", "any_lines")
    assert run(project, *replay_of(output))[0] == 1
    journal.write_text(good)
    status, said = run(project, *replay_of(output))
    assert (status, "@example" in said) == (4, True), said


@pytest.mark.slow
def test_saved_cases_fail_until_they_are_fixed(project):
    """One case is a machine's, and one a test's."""
    machine = project / "log_machine.py"
    correct = (DOCS / "examples/append_log_machine.py").read_text()
    machine.write_text(correct.replace("self.file.sync()", "pass"))
    quick = ["--examples=20", "--workers=1", "--fault=power", "--model=ext4"]
    outputs = [
        run(project, "faultfs", "verify", "log_machine:LogMachine", *quick)[1],
        run(project, "pytest", "test_settings.py")[1],
    ]
    (project / "cases").mkdir()
    for number, output in enumerate(outputs):
        shutil.copy(project / replay_of(output)[-1], project / f"cases/{number}.json")
    (project / "test_cases.py").write_text(
        "from pathlib import Path\nimport faultfs\n"
        'test_saved_cases = faultfs.regression_tests(Path(__file__).parent / "cases")\n'
    )
    output = run(project, "pytest", "test_cases.py")[1]
    assert "2 failed" in output
    assert output.count("faultfs replay") >= 2

    machine.write_text(correct)
    fix(project)
    status, output = run(project, "pytest", "-v", "test_cases.py")
    assert (status, "test_saved_cases[1] PASSED" in output) == (0, True), output


def test_plugin_imports_nothing_more_and_adds_no_hooks(tmp_path):
    (tmp_path / "test_plain.py").write_text(
        "import sys\n"
        "def test_plain(pytestconfig):\n"
        "    ours = [name for name in sys.modules if name.startswith(('faultfs', 'stateful'))]\n"
        "    assert sorted(ours) == ['faultfs', 'faultfs.pytest_plugin']\n"
        "    plugin = pytestconfig.pluginmanager.get_plugin('faultfs')\n"
        "    assert pytestconfig.pluginmanager.get_hookcallers(plugin) == []\n"
    )
    status, output = run(tmp_path, "pytest", plugins={})
    assert status == 0, output


@pytest.mark.parametrize("name", ["test_settings.py", "test_journal.py"])
def test_page_shows_the_examples_as_they_are(name):
    page = (DOCS / "pytest.md").read_text()
    examples = (DOCS / "examples/pytest" / name).read_text()
    blocks = re.findall(rf"```python\n# {name}\n(.*?)```", page, re.DOTALL)
    assert blocks
    assert all(block in examples for block in blocks)
