"""Shuffled HDF5 chunks, of which whole planes of bytes may be zero, read as they were written."""

import h5py
import numpy as np
import pytest

import bigpca
from bigpca.blocks.base import Workspace


@pytest.mark.parametrize("dtype", ["u1", "<i2", ">i2", "<i4", ">i4", "<i8", "<f4", ">f8"])
def test_planes_of_zeros_leave_nothing_of_an_earlier_chunk(dtype, tmp_path):
    values = np.zeros((5, 64), dtype)
    values[0], values[1], values[2, -1], values[4] = np.array(-3).astype(dtype), 7, np.array(256).astype(dtype), 100
    with h5py.File(tmp_path / "x.h5", "w") as file:
        file.create_dataset("x", data=values, chunks=(1, 50), shuffle=True, compression="gzip")
    source = bigpca.open(tmp_path / "x.h5")
    np.testing.assert_array_equal(source.read(source.whole, Workspace()).to_array(), values)
