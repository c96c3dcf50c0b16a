"""Ancestry covariates for a GWAS, and what they do to a trait that differs between populations.

    python examples/gwas.py [GENOTYPES]

With a file (.bed, .pgen, VCF), it writes the covariates. Without, it makes up a cohort and also tests each variant.
"""

import sys
from pathlib import Path

import numpy as np

import bigpca

out = Path("gwas-example")


def write_plink(prefix, counts):
    """Write PLINK files. A .bed has four calls a byte, coded 11, 10 and 00 for 0, 1 and 2 of the first allele."""
    samples, variants = counts.shape
    codes = np.uint8([3, 2, 0])[counts.T].reshape(variants, -1, 4) << np.uint8([0, 2, 4, 6])
    prefix.with_suffix(".bed").write_bytes(b"\x6c\x1b\x01" + codes.sum(axis=2, dtype=np.uint8).tobytes())
    prefix.with_suffix(".bim").write_text("".join(f"1 v{j} 0 {(j + 1) * 10_000} A G\n" for j in range(variants)))
    prefix.with_suffix(".fam").write_text("".join(f"f{i} s{i} 0 0 0 -9\n" for i in range(samples)))
    return prefix.with_suffix(".bed")


def inflation(counts, trait, covariates):
    """Return the median χ² of the variants over its expectation. It is 1 when nothing is confounded."""
    basis = np.linalg.qr(np.column_stack([np.ones(len(trait)), covariates]))[0]
    g, y = (values - basis @ (basis.T @ values) for values in (counts, trait))
    return np.median(len(y) * (y @ g) ** 2 / (y @ y) / np.sum(g * g, axis=0)) / 0.455


if sys.argv[1:]:
    result = bigpca.ancestry(sys.argv[1], 10, out=out)
else:
    random = np.random.default_rng(0)
    population = np.arange(400) % 3
    frequencies = np.clip(random.uniform(0.2, 0.8, 4000) + random.normal(0, 0.08, (3, 4000)), 0.02, 0.98)
    counts = random.binomial(2, frequencies[population])
    trait = population + random.standard_normal(400)  # No variant causes it.
    result = bigpca.ancestry(write_plink(Path("gwas-example-cohort"), counts), 4, out=out)
    before = inflation(counts, trait, np.empty((400, 0)))
    after = inflation(counts, trait, result.eigenvec)
    print(f"Genomic inflation is {before:.2f} without the components, and {after:.2f} with them.")

print(*result.notes, sep="\n")
print(f"Next: plink2 --bfile COHORT --pheno TRAIT --covar {out}/covariates.tsv --glm hide-covar")
