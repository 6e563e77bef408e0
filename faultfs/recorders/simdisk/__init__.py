"""A disk in memory that records a trace, can be cut at any operation, and injects errors."""

from faultfs.recorders.simdisk.crashable import CrashableRecording, Crashed
from faultfs.recorders.simdisk.disk import SimDisk, SimFile
from faultfs.recorders.simdisk.faults import DiskFault, Injector, disk_faults

__all__ = [
    "CrashableRecording",
    "Crashed",
    "DiskFault",
    "Injector",
    "SimDisk",
    "SimFile",
    "disk_faults",
]
