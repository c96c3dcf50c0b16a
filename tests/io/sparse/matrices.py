"""Small sparse inputs."""

import numpy as np
import scipy.sparse as sp

FORMS = {"csr": sp.csr_matrix, "csc": sp.csc_matrix, "dense": np.array}


def counts(n=300, d=120, seed=0, level=-1.5):
    """Poisson counts of a few cell types, whose genes run from nearly empty to full."""
    random = np.random.default_rng(seed)
    rates = np.exp(random.normal(level, 1.5, d) + random.normal(0, 1, (6, d)) * (random.random((6, d)) < 0.4))
    return random.poisson(rates[random.integers(0, 6, n)] * random.lognormal(0, 0.3, (n, 1))).astype(np.float32)


def dense(matrix):
    return matrix.toarray() if sp.issparse(matrix) else np.asarray(matrix)


def make_anndata(x, form):
    import anndata

    adata = anndata.AnnData(FORMS[form](x))
    adata.obs_names, adata.var_names = [f"c{i}" for i in range(len(x))], [f"g{j}" for j in range(x.shape[1])]
    adata.var["marked"] = np.arange(x.shape[1]) % 3 == 0
    return adata


def write(adata, path):
    if path.suffix == ".zarr":
        adata.write_zarr(path)
    else:
        adata.write_h5ad(path, compression="gzip" if path.stem == "gzip" else None)
    return path
