"""N-dimensional arrays in .npy, HDF5 and Zarr files."""
