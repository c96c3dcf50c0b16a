"""Arrays with named dimensions and coordinates: NetCDF, and HDF5, Zarr and xarray objects like it."""
