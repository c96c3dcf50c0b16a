import numpy as np
import pytest

import bigpca
from tests.io.tables.reading import values
from tests.samples import matrix

netCDF4 = pytest.importorskip("netCDF4")


@pytest.mark.parametrize("form", ["CLASSIC", "64BIT_OFFSET", "64BIT_DATA"])
@pytest.mark.parametrize("records", [0, 1, 2])
def test_a_classic_file_is_refused_if_it_lacks_any_byte_of_a_value(form, records, tmp_path):
    x, path = (100 * matrix(6, 5)).astype("i2"), tmp_path / "x.nc"
    with netCDF4.Dataset(path, "w", format=f"NETCDF3_{form}") as file:
        file.title, file.levels = "odd é", np.arange(3, dtype="i2")
        file.createDimension("time", None if records else 6)
        file.createDimension("place", 5)
        file.createVariable("constant", "f8", ())[...] = 1
        if records == 2:
            file.createVariable("flag", "i1", ("time",))[:] = np.ones(6)
        variable = file.createVariable("x", "i2", ("time", "place"))
        variable.units, variable[:] = "K", x
    whole = path.read_bytes()
    end = whole.rindex(x[-1].astype(">i2").tobytes()) + x[-1].nbytes
    path.write_bytes(whole[:end])
    np.testing.assert_array_equal(values(bigpca.open(path)), x)
    for length in range(end - 1, 0, -7):
        path.write_bytes(whole[:length])
        with pytest.raises(bigpca.InputError, match="Copy or write it again"):
            bigpca.open(path)
