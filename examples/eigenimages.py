"""Eigenfaces-style components of a stack of images, and what a few of them can reconstruct.

    python examples/eigenimages.py [IMAGES]

IMAGES is an (images, height, width) array in any format. Without it, scikit-learn's handwritten digits are used.
"""

import sys

import matplotlib.pyplot as plt
from sklearn.datasets import load_digits

import bigpca

images = bigpca.open(sys.argv[1] if sys.argv[1:] else load_digits().images)
pca = bigpca.PCA(24).fit(images)
errors = pca.reconstruction_errors(images)

first = images.select(samples=slice(8))
rows = {"components": pca.shaped_components_, "images": first.to_dask().compute()}
for k in (4, 24):
    cut = pca.leading(k)
    rows[f"k = {k}\n{errors[k]:.0%} lost"] = cut.inverse_transform(cut.transform(first))

figure, axes = plt.subplots(
    len(rows), 8, figsize=(8, 4.4), layout="constrained", subplot_kw={"xticks": [], "yticks": []}
)
for line, (title, pictures) in zip(axes, rows.items(), strict=True):
    line[0].set_ylabel(title)
    for ax, picture in zip(line, pictures, strict=False):
        ax.imshow(picture.reshape(pca.shaped_components_.shape[1:]), cmap="gray_r")
figure.savefig("eigenimages.png")
print(f"24 components leave {errors[24]:.1%} unexplained. Wrote eigenimages.png")
