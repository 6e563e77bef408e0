"""The system calls that are traced, and where each keeps its arguments.

A name that an architecture lacks is ignored there.
"""

from faultfs.faults import CallKind

OPENS = {"open", "openat", "openat2", "creat"}
READS = {"read", "readv", "pread64", "preadv", "preadv2"}
PLAIN_WRITES = {"write", "writev", "pwrite64", "pwritev", "pwritev2"}
FILE_SYNCS = {"fsync", "fdatasync"}
ATTRIBUTE_CHANGES = {f"{how}{what}xattr" for how in ("", "l", "f") for what in ("set", "remove")}
FORKS = {"fork", "vfork", "clone", "clone3"}

COPIES: dict[str, tuple[int, int | None, int, int | None]] = {
    # source, its offset, destination, its offset
    "copy_file_range": (0, 1, 2, 3),
    "splice": (0, 1, 2, 3),
    "sendfile": (1, 2, 0, None),
    "sendfile64": (1, 2, 0, None),
}
WRITES = PLAIN_WRITES | COPIES.keys()

PATHS: dict[str, tuple[tuple[int | None, int], ...]] = {
    # for each path: its directory descriptor (None: the working directory), and the path
    **dict.fromkeys(
        ("open", "creat", "mkdir", "mknod", "unlink", "rmdir", "chmod", "chdir"), ((None, 0),)
    ),
    **dict.fromkeys(("truncate", "truncate64", "execve"), ((None, 0),)),
    **dict.fromkeys(("openat", "openat2", "mkdirat", "mknodat", "unlinkat"), ((0, 1),)),
    **dict.fromkeys(("fchmodat", "fchmodat2", "execveat"), ((0, 1),)),
    **dict.fromkeys(("rename", "link"), ((None, 0), (None, 1))),
    **dict.fromkeys(("renameat", "renameat2", "linkat"), ((0, 1), (2, 3))),
    **dict.fromkeys(("setxattr", "lsetxattr", "removexattr", "lremovexattr"), ((None, 0),)),
    "symlink": ((None, 1),),
    "symlinkat": ((1, 2),),
    "bind": ((None, 1),),
}

KINDS: dict[str, CallKind] = {
    **dict.fromkeys(OPENS, "open"),
    **dict.fromkeys(READS, "read"),
    **dict.fromkeys(WRITES, "write"),
    **dict.fromkeys(FILE_SYNCS, "sync"),
    **dict.fromkeys(("mkdir", "mkdirat", "symlink", "symlinkat", "link", "linkat"), "create"),
    **dict.fromkeys(("rename", "renameat", "renameat2"), "rename"),
    **dict.fromkeys(("unlink", "unlinkat", "rmdir"), "remove"),
    **dict.fromkeys(("truncate", "truncate64", "ftruncate", "ftruncate64"), "truncate"),
    "fallocate": "allocate",
}
"""The calls that an error can hit."""

CHANGES = KINDS.keys() - OPENS - READS - FILE_SYNCS
"""The calls, besides an open that creates or truncates, that emit effects."""

UNDECODED = READS
"""Printed as bare numbers, since the data of a read is of no use."""


def last_path_index(name: str) -> int:
    """Modes and flags follow the last path, in a call and its `at` twin alike."""
    return PATHS[name][-1][1]


def destination_index(name: str) -> int:
    """Which argument is the descriptor that a call changes or syncs."""
    return COPIES[name][2] if name in COPIES else 0
