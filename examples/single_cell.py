"""From raw counts in an .h5ad file to scores that scanpy can use, without loading the counts.

    python examples/single_cell.py [CELLS.h5ad]

The PCA is written into the file, as obsm/X_pca, varm/PCs and uns/pca. Without a file, one is made up.
"""

import sys

import anndata
import numpy as np
import scipy.sparse
from sklearn.cluster import KMeans

import bigpca

path = sys.argv[1] if sys.argv[1:] else "single-cell-example.h5ad"
if not sys.argv[1:]:
    random = np.random.default_rng(0)
    kind = np.arange(900) % 3
    rates = random.gamma(0.5, 1, 600) * np.where(random.random((3, 600)) < 0.1, 6, 1)  # Each kind has its markers.
    counts = random.poisson(rates[kind] * random.lognormal(0, 0.4, (900, 1)))
    anndata.AnnData(scipy.sparse.csr_matrix(counts, dtype=np.float32)).write_h5ad(path)

pca = bigpca.single_cell.pca(path, 20, normalize_total=True, log1p=True, top_genes=300)
print(pca.choose_k())
print("The strongest genes of PC1:", *pca.feature_names_in_[np.argsort(-np.abs(pca.components_[0]))[:5]])

cells = anndata.read_h5ad(path, backed="r")  # scanpy.pp.neighbors(cells) can follow.
clusters = KMeans(3, n_init=3, random_state=0).fit_predict(cells.obsm["X_pca"])
cells.file.close()
print("Cluster sizes:", np.bincount(clusters))
