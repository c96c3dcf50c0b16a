"""Do a field's whole job with the library that it uses today, from the file to the scores.

    field_peers.py PEER INPUT K OUT.npz

OUT.npz gets `variances` and `scores`. Time the whole process.
"""

import sys

import numpy as np


def scanpy(path: str, k: int) -> tuple[np.ndarray, np.ndarray]:
    """Normalise, log, keep 2,000 genes, and use the fastest solver, all in memory."""
    import scanpy as sc

    cells = sc.read_h5ad(path)
    sc.pp.normalize_total(cells, target_sum=1e4)
    sc.pp.log1p(cells)
    sc.pp.highly_variable_genes(cells, n_top_genes=2000)
    sc.pp.pca(cells, k, svd_solver="covariance_eigh")
    return cells.uns["pca"]["variance"], cells.obsm["X_pca"]


def netcdf_sklearn(path: str, k: int) -> tuple[np.ndarray, np.ndarray]:
    import xarray
    from sklearn.decomposition import PCA

    field = xarray.open_dataset(path).t2m.values.astype("f4")
    scores = (pca := PCA(k, copy=False, random_state=0)).fit_transform(field.reshape(len(field), -1))
    return pca.explained_variance_, scores


def parquet_sklearn(path: str, k: int) -> tuple[np.ndarray, np.ndarray]:
    import pyarrow.parquet as pq
    from sklearn.decomposition import PCA

    chunks = pq.read_table(path, columns=["embedding"])["embedding"].chunks
    x = np.concatenate([chunk.flatten().to_numpy().reshape(len(chunk), -1) for chunk in chunks])
    scores = (pca := PCA(k, copy=False, svd_solver="covariance_eigh")).fit_transform(x)
    return pca.explained_variance_, scores


PEERS = {"scanpy": scanpy, "netcdf-sklearn": netcdf_sklearn, "parquet-sklearn": parquet_sklearn}

if __name__ == "__main__":
    peer, path, k, out = sys.argv[1:]
    variances, scores = PEERS[peer](path, int(k))
    np.savez(out, variances=variances, scores=scores)
