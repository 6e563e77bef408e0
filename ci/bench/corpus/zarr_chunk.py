"""Overwrite the only chunk of a local zarr array."""

import zarr

OLD = list(range(100))
NEW = list(range(100, 200))


def setup(root):
    array = zarr.create_array(str(root / "data.zarr"), shape=(100,), chunks=(100,), dtype="int32")
    array[:] = OLD


def workload(root, ack):
    zarr.open_array(str(root / "data.zarr"), mode="r+")[:] = NEW
    ack("stored")


def check(root, acked):
    values = zarr.open_array(str(root / "data.zarr"), mode="r")[:].tolist()
    assert values in ([NEW] if acked else [OLD, NEW])
