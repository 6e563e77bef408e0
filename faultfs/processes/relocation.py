"""Takes the scratch paths out of a trace, since each check runs in another directory."""

from pathlib import Path
from typing import TypeVar

from msgspec.structs import replace

from faultfs.processes.scratch import temporary_of
from faultfs.trace.operations import Create, NameOp, Op, Rename, Trace
from faultfs.trace.tree import OUTSIDE, Directory, Symlink, Tree

AnyOp = TypeVar("AnyOp", bound=Op)

ROOT_NAME = "$FAULTFS_ROOT"
_TEMPORARY_NAME = "$TMPDIR"


def portable(trace: Trace, root: Path) -> Trace:
    """`trace` with names for `root` in symbolic links, and for its `TMPDIR` in outside paths."""
    temporary = str(temporary_of(root))

    def outside(name: str) -> str:
        return _moved(name, temporary, _TEMPORARY_NAME)

    def changed(op: NameOp) -> Op:
        if isinstance(op, Rename):
            return replace(op, old_name=outside(op.old_name), new_name=outside(op.new_name))
        op = portable_link(op, root)
        return op if op.name is None else replace(op, name=outside(op.name))

    entries = trace.base.directory(OUTSIDE).entries
    base = portable_tree(trace.base, root)
    base = base.replacing(OUTSIDE, Directory({outside(k): v for k, v in entries.items()}))
    return Trace(base, [changed(op) if isinstance(op, NameOp) else op for op in trace.ops])


def portable_link(op: AnyOp, root: Path) -> AnyOp:
    if isinstance(op, Create) and op.target:
        return replace(op, target=_moved(op.target, str(root), ROOT_NAME))
    return op


def portable_tree(tree: Tree, root: Path) -> Tree:
    return _relinked(tree, str(root), ROOT_NAME)


def placed(tree: Tree, root: Path) -> Tree:
    """`tree` with its absolute links into the root leading into `root`."""
    return _relinked(tree, ROOT_NAME, str(root.absolute()))


def placed_target(link: Symlink, root: Path) -> str:
    return _moved(link.target, ROOT_NAME, str(root))


def _relinked(tree: Tree, old: str, new: str) -> Tree:
    links = {
        inode: Symlink(_moved(node.target, old, new), node.mode)
        for inode, node in tree.nodes.items()
        if isinstance(node, Symlink)
    }
    return Tree(tree.nodes | links)


def _moved(path: str, old: str, new: str) -> str:
    return new + path[len(old) :] if f"{path}/".startswith(f"{old}/") else path
