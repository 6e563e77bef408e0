"""The Python recorder: runs Python code on a file system in memory, and needs no strace.

redirect      points `open`, `os` and `fcntl` at the calls in `paths`, `descriptors` and `metadata`
names, table  the pyfakefs file system, and the open files
audit         refuses what would go round them, and reports it as a gap
native_use    notices native code that uses the real directory
landlock      keeps native code from changing real files
run, mount    the two ways in: a whole workload, and the life of a machine's store
"""

from faultfs.recorders.python.mount import Mount, mounted
from faultfs.recorders.python.run import record

__all__ = ["Mount", "mounted", "record"]
