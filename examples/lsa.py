"""Latent semantic analysis: the truncated SVD of a sparse term matrix, used to find documents by topic.

    python examples/lsa.py [DOCUMENTS.txt QUERY]

The file has one document a line. Without it, documents are made up from three vocabularies.
"""

import sys
from pathlib import Path

import numpy as np
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Normalizer

import bigpca

TOPICS = (
    "orbit planet comet telescope galaxy star moon eclipse",
    "gene protein cell enzyme genome tissue virus membrane",
    "market price bank trade bond profit currency loan",
)
if sys.argv[1:]:
    documents = Path(sys.argv[1]).read_text().splitlines()
    query = " ".join(sys.argv[2:])
    k = 100
else:
    random = np.random.default_rng(0)
    documents = [" ".join(random.choice(TOPICS[i % 3].split(), 4)) for i in range(300)]
    query = "telescope"
    k = 3

terms = TfidfVectorizer(stop_words="english")
svd = bigpca.PCA(k, center=False)  # Without centring it is the truncated SVD. The matrix stays sparse either way.
lsa = make_pipeline(terms, svd, Normalizer())
vectors = lsa.fit_transform(documents)
for number, component in enumerate(svd.components_[:5], 1):
    print(f"Topic {number}:", *terms.get_feature_names_out()[np.argsort(-component)[:5]])

nearest = np.argsort(-vectors @ lsa.transform([query])[0])[:5]  # They need not hold the query's words.
print(f"Nearest to {query!r}:", *(documents[i][:100] for i in nearest), sep="\n  ")
