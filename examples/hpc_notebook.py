"""A notebook session on a Dask cluster: plan, fit with a checkpoint, choose k, and stream the scores to disk.

    python examples/hpc_notebook.py [MATRIX [SCHEDULER]]

Each `# %%` starts a cell. For workers that are SLURM jobs, get `client` from deploy/slurm/slurm_client.py instead.
"""

# %%
import sys
from pathlib import Path

from distributed import Client

import bigpca
from bigpca.simulate import simulate

out = Path("hpc-example").resolve()  # On a cluster, every worker has to see this folder and the matrix.
out.mkdir(exist_ok=True)
path = sys.argv[1] if sys.argv[1:] else out / "matrix.npy"
if not sys.argv[1:]:
    simulate(path, samples=20_000, features=200)
if sys.argv[2:]:
    client = Client(sys.argv[2])
else:
    client = Client(processes=False, protocol="tcp://", host="127.0.0.1", dashboard_address="127.0.0.1:0")

# %% What will it take? Only metadata is read.
print(bigpca.plan(path, n_components=20, memory="1GB", client=client))

# %% After a kill, the same call resumes from the checkpoint.
pca = bigpca.PCA(20, memory="1GB", client=client, checkpoint=out / "checkpoint").fit(path)
choices = pca.choose_k()
print(choices)

# %% Keep what stands above the noise. The workers write the scores.
pca = pca.leading(max(choices["noise_edge"], 1))
pca.transform(path, out=out / "scores.zarr")
pca.save(out / "model.npz")
print(f"{pca.n_components_} components explain {pca.explained_variance_ratio_.sum():.1%}. Results are in {out}")
client.close()
