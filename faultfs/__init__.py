"""Crash-consistency testing: cut any write or sync, and recover from every state that can leave.

Names load on first use, so that the command and the pytest plugin start quickly.
"""

import sys
from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from faultfs.errors import InconclusiveError as InconclusiveError
    from faultfs.errors import UsageError as UsageError
    from faultfs.explore.state import Damage as Damage
    from faultfs.machine.ready.key_value import KeyValueMachine as KeyValueMachine
    from faultfs.machine.ready.queue import QueueMachine as QueueMachine
    from faultfs.machine.script import Script as Script
    from faultfs.machine.terms import ALL_DEVICES as ALL_DEVICES
    from faultfs.machine.terms import ALL_FAULTS as ALL_FAULTS
    from faultfs.machine.terms import Aftermath as Aftermath
    from faultfs.machine.terms import Configuration as Configuration
    from faultfs.machine.terms import Loss as Loss
    from faultfs.machine.terms import Mode as Mode
    from faultfs.machine.terms import Plant as Plant
    from faultfs.machine.terms import Violation as Violation
    from faultfs.machine.testing import CrashMachine as CrashMachine
    from faultfs.machine.testing import assert_survives as assert_survives
    from faultfs.machine.threads.schedules import schedules as schedules
    from faultfs.models import Device as Device
    from faultfs.program.servers import Server as Server
    from faultfs.program.servers import ServerFailed as ServerFailed
    from faultfs.protocol import Refused as Refused
    from faultfs.recorders.simdisk import Crashed as Crashed
    from faultfs.recorders.simdisk import DiskFault as DiskFault
    from faultfs.recorders.simdisk import SimDisk as SimDisk
    from faultfs.report.schema import Cost as Cost
    from faultfs.testing import CrashTestFailed as CrashTestFailed
    from faultfs.testing import crashtest as crashtest
    from faultfs.testing import regression_tests as regression_tests

__version__ = "0.1.0"

_HOMES = {
    "InconclusiveError": "errors",
    "UsageError": "errors",
    "CrashMachine": "machine.testing",
    "KeyValueMachine": "machine.ready.key_value",
    "QueueMachine": "machine.ready.queue",
    "Script": "machine.script",
    "assert_survives": "machine.testing",
    "schedules": "machine.threads.schedules",
    "ALL_DEVICES": "machine.terms",
    "ALL_FAULTS": "machine.terms",
    "Aftermath": "machine.terms",
    "Configuration": "machine.terms",
    "Damage": "explore.state",
    "Loss": "machine.terms",
    "Mode": "machine.terms",
    "Plant": "machine.terms",
    "Violation": "machine.terms",
    "Refused": "protocol",
    "Server": "program.servers",
    "ServerFailed": "program.servers",
    "Cost": "report.schema",
    "Device": "models",
    "Crashed": "recorders.simdisk",
    "DiskFault": "recorders.simdisk",
    "SimDisk": "recorders.simdisk",
    "CrashTestFailed": "testing",
    "crashtest": "testing",
    "regression_tests": "testing",
}

if not TYPE_CHECKING:
    __all__ = sorted(_HOMES)

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'faultfs' has no attribute {name!r}")
        if sys.platform == "win32":
            raise ImportError(import_module("faultfs.errors").NO_WINDOWS)
        value = globals()[name] = getattr(import_module(f"faultfs.{_HOMES[name]}"), name)
        return value
