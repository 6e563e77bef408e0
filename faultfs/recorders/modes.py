"""The modes that Linux gives to new files, and that an access control list sets. See acl(5)."""

import contextlib
import os
import stat
import struct
from pathlib import Path

from faultfs.trace.tree import ROOT, Directory, Tree

ACCESS_ACL, DEFAULT_ACL = "system.posix_acl_access", "system.posix_acl_default"

_OWNER, _GROUP, _MASK, _OTHERS = 0x01, 0x04, 0x10, 0x20
_HEADER_BYTES = 4


def acl_rights(acl: bytes) -> int | None:
    """The nine bits of a mode that an ACL stands for, or None if it is empty."""
    rights = {tag: bits for tag, bits, _ in struct.iter_unpack("<HHI", acl[_HEADER_BYTES:])}
    if not rights:
        return None
    return int(rights[_OWNER] << 6 | rights.get(_MASK, rights[_GROUP]) << 3 | rights[_OTHERS])


def default_acls(base: Tree, root: Path) -> dict[str, bytes]:
    """Those that the real directories have, by path. No tree holds them."""
    found = {}
    if hasattr(os, "getxattr"):
        for path in ("", *(path for path, _, node in base.walk() if isinstance(node, Directory))):
            with contextlib.suppress(OSError):
                found[path] = os.getxattr(root / path, DEFAULT_ACL)
    return found


class Modes:
    def __init__(self, live: Tree, acls: dict[str, bytes]) -> None:
        self._live = live
        self._defaults = {live.lookup(path) or ROOT: acl_rights(acl) for path, acl in acls.items()}

    def of_new(self, parent: int, asked: int, umask: int, is_directory: bool = False) -> int:
        """A default ACL of the parent takes the place of the umask."""
        default = self._defaults.get(parent)
        mode = stat.S_IMODE(asked) & ~(umask if default is None else 0o777 & ~default)
        if is_directory:
            inherited = self._live.nodes[parent].mode & stat.S_ISGID
            return mode & ~(stat.S_ISUID | stat.S_ISGID) | inherited
        return mode

    def made_directory(self, parent: int, inode: int) -> None:
        self._defaults[inode] = self._defaults.get(parent)

    def set_acl(self, inode: int, name: str, acl: bytes) -> int | None:
        """Follow a change of an extended attribute, and return the new mode if it sets one."""
        if name == DEFAULT_ACL:
            self._defaults[inode] = acl_rights(acl)
        elif name == ACCESS_ACL and (rights := acl_rights(acl)) is not None:
            return self._live.nodes[inode].mode & ~0o777 | rights
        return None
