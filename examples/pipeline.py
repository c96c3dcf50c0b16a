"""PCA as a step of scikit-learn pipelines: tuned ahead of a classifier, and ahead of t-SNE.

python examples/pipeline.py
"""

from sklearn.datasets import load_digits
from sklearn.manifold import TSNE, trustworthiness
from sklearn.model_selection import GridSearchCV, train_test_split
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline

from bigpca import PCA  # In place of: from sklearn.decomposition import PCA

train, test, train_digits, test_digits = train_test_split(*load_digits(return_X_y=True), test_size=200, random_state=0)

search = GridSearchCV(make_pipeline(PCA(), KNeighborsClassifier()), {"pca__n_components": [4, 16, 0.95]}, cv=3)
accuracy = search.fit(train, train_digits).score(test, test_digits)
print(f"{search.best_params_} classifies {accuracy:.1%} of new digits correctly.")

embedding = make_pipeline(PCA(30), TSNE(method="exact", max_iter=300, random_state=0)).fit_transform(test)
trust = trustworthiness(test, embedding)
print(f"t-SNE of 30 components has trustworthiness {trust:.2f}.")
