"""A program's case as a plain test, which needs neither faultfs nor a recorder."""

from faultfs.engine.case import Case, heading_of_test, unpack
from faultfs.errors import UsageError
from faultfs.program.definition import Program
from faultfs.trace.tree import Directory, File

_MAX_BYTES = 256 << 10


def plain_test(program: Program, case: Case) -> str:
    """It writes the crashed files and runs the check, so it tests recovery and not the writer."""
    nodes = list(unpack(case.files).walk()) if case.files is not None else None
    size = sum(node.size for _, _, node in nodes or () if isinstance(node, File))
    if nodes is None or size > _MAX_BYTES or program.reads:
        raise UsageError(
            "A plain test needs a check, and files of at most 256 KiB. Keep this case with "
            "faultfs.regression_tests() instead."
        )
    lines, first_paths = [], dict[int, str]()
    for path, inode, node in nodes:
        place = f"(tmp_path / {path!r})"
        if first_paths.setdefault(inode, path) != path:
            lines.append(f"{place}.hardlink_to(tmp_path / {first_paths[inode]!r})")
        elif isinstance(node, File):
            lines.append(f"{place}.write_bytes({node.read(0, node.size)!r})")
        elif isinstance(node, Directory):
            lines.append(f"{place}.mkdir()")
        else:
            lines.append(f"{place}.symlink_to({node.target!r})")
    lines += [f"monkeypatch.setenv({name!r}, {value!r})" for name, value in program.params.items()]
    lines.append("monkeypatch.setenv('FAULTFS_ROOT', str(tmp_path))")
    if isinstance(program.check, str):
        acked = "".join(f"{line}\n" for line in case.steps)
        imports = "import os\nimport subprocess"
        lines.append("monkeypatch.setenv('FAULTFS_PROJECT', os.getcwd())")
        arguments = f"{program.check!r}, input={acked!r}, cwd=tmp_path"
        lines.append(f"subprocess.run({arguments}, shell=True, text=True, check=True)")
    else:
        imports = "import asyncio\nimport inspect\nimport runpy"
        lines += [
            f"check = runpy.run_path({program.target['scenario']!r})['check']",
            "monkeypatch.chdir(tmp_path)",
            f"result = check(tmp_path, {case.steps!r})",
            "assert (asyncio.run(result) if inspect.iscoroutine(result) else result) is not False",
        ]
    body = "".join(f"    {line}\n" for line in lines)
    return f"{imports}\n\n\n{heading_of_test(case, 'tmp_path, monkeypatch')}{body}"
