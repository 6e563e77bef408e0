"""A durable message store: named queues, transactions, and a write-ahead log.

Names are imported on first use, so that a command pays only for what it needs.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from swiftstore.api.handles import Queue as Queue
    from swiftstore.api.handles import Transaction as Transaction
    from swiftstore.api.runtime import Clock as Clock
    from swiftstore.api.runtime import Lock as Lock
    from swiftstore.api.runtime import RealRuntime as RealRuntime
    from swiftstore.api.runtime import Runtime as Runtime
    from swiftstore.api.store import Store as Store
    from swiftstore.api.store import open as open
    from swiftstore.disk.protocols import BlockDevice as BlockDevice
    from swiftstore.disk.protocols import Disk as Disk
    from swiftstore.disk.real import RealDisk as RealDisk
    from swiftstore.engine.core import Engine as Engine
    from swiftstore.engine.shrink import shrink_steps as shrink_steps
    from swiftstore.engine.statistics import Counters as Counters
    from swiftstore.engine.statistics import Statistics as Statistics
    from swiftstore.engine.transaction import EngineTransaction as EngineTransaction
    from swiftstore.engine.transaction import Ticket as Ticket
    from swiftstore.errors import ArgumentError as ArgumentError
    from swiftstore.errors import BodyTypeError as BodyTypeError
    from swiftstore.errors import BusyError as BusyError
    from swiftstore.errors import ClosedError as ClosedError
    from swiftstore.errors import DamageError as DamageError
    from swiftstore.errors import DiskFullError as DiskFullError
    from swiftstore.errors import FailedError as FailedError
    from swiftstore.errors import ForeignFileError as ForeignFileError
    from swiftstore.errors import ForkedError as ForkedError
    from swiftstore.errors import LockedError as LockedError
    from swiftstore.errors import NoStoreError as NoStoreError
    from swiftstore.errors import SettingsError as SettingsError
    from swiftstore.errors import StorageError as StorageError
    from swiftstore.errors import StoreError as StoreError
    from swiftstore.errors import StoreExistsError as StoreExistsError
    from swiftstore.errors import TooLargeError as TooLargeError
    from swiftstore.errors import TransactionError as TransactionError
    from swiftstore.errors import VersionError as VersionError
    from swiftstore.formats.layout import BLOCK_BYTES as BLOCK_BYTES
    from swiftstore.formats.layout import LOG_FILE as LOG_FILE
    from swiftstore.formats.layout import PAGE_BYTES as PAGE_BYTES
    from swiftstore.formats.layout import PAGE_FILE as PAGE_FILE
    from swiftstore.formats.message import Message as Message
    from swiftstore.reader.inspection import Inspection as Inspection
    from swiftstore.reader.inspection import inspect as inspect
    from swiftstore.reader.offline import CheckReport as CheckReport
    from swiftstore.reader.offline import StoredStatistics as StoredStatistics
    from swiftstore.reader.offline import check as check
    from swiftstore.reader.offline import stats as stats
    from swiftstore.reader.raw import StoreReader as StoreReader
    from swiftstore.recovery.tail import Dropped as Dropped
    from swiftstore.routerconfig import Config as Config
    from swiftstore.routerconfig import read_config as read_config
    from swiftstore.settings import Settings as Settings
    from swiftstore.tools.backup import Backup as Backup
    from swiftstore.tools.bench import Measurement as Measurement
    from swiftstore.tools.bench import bench as bench
    from swiftstore.tools.bench import measure as measure
    from swiftstore.tools.generations import generations as generations
    from swiftstore.tools.restore import restore as restore
    from swiftstore.tools.restore import restore_disk as restore_disk
    from swiftstore.tools.salvage import SalvageReport as SalvageReport
    from swiftstore.tools.salvage import salvage as salvage

_EXPORTS = {
    "api.handles": ("Queue", "Transaction"),
    "api.runtime": ("Clock", "Lock", "RealRuntime", "Runtime"),
    "api.store": ("Store", "open"),
    "disk.protocols": ("BlockDevice", "Disk"),
    "disk.real": ("RealDisk",),
    "engine.core": ("Engine",),
    "engine.shrink": ("shrink_steps",),
    "engine.statistics": ("Counters", "Statistics"),
    "engine.transaction": ("EngineTransaction", "Ticket"),
    "errors": (
        "ArgumentError",
        "BodyTypeError",
        "BusyError",
        "ClosedError",
        "DamageError",
        "DiskFullError",
        "FailedError",
        "ForeignFileError",
        "ForkedError",
        "LockedError",
        "NoStoreError",
        "SettingsError",
        "StorageError",
        "StoreError",
        "StoreExistsError",
        "TooLargeError",
        "TransactionError",
        "VersionError",
    ),
    "formats.layout": ("BLOCK_BYTES", "LOG_FILE", "PAGE_BYTES", "PAGE_FILE"),
    "formats.message": ("Message",),
    "reader.inspection": ("Inspection", "inspect"),
    "reader.offline": ("CheckReport", "StoredStatistics", "check", "stats"),
    "reader.raw": ("StoreReader",),
    "recovery.tail": ("Dropped",),
    "routerconfig": ("Config", "read_config"),
    "settings": ("Settings",),
    "tools.backup": ("Backup",),
    "tools.bench": ("Measurement", "bench", "measure"),
    "tools.generations": ("generations",),
    "tools.restore": ("restore", "restore_disk"),
    "tools.salvage": ("SalvageReport", "salvage"),
}
_MODULES = {name: module for module, names in _EXPORTS.items() for name in names}

if not TYPE_CHECKING:
    __all__ = sorted(_MODULES)

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module 'swiftstore' has no attribute {name!r}")
        value = globals()[name] = getattr(import_module(f"swiftstore.{_MODULES[name]}"), name)
        return value

    def __dir__() -> list[str]:
        return __all__
