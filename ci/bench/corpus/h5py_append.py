"""Add datasets to an HDF5 file. The dataset that it already had must stay readable."""

import h5py

OLD = list(range(2000))


def setup(root):
    with h5py.File(root / "data.h5", "w") as file:
        file["old"] = OLD


def workload(root, ack):
    with h5py.File(root / "data.h5", "a") as file:
        for n in range(12):
            file[f"new{n}"] = list(range(n, 500))
            file.flush()


def check(root, acked):
    with h5py.File(root / "data.h5", "r") as file:
        assert file["old"][:].tolist() == OLD
