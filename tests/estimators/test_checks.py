from sklearn.utils.estimator_checks import parametrize_with_checks

import bigpca


@parametrize_with_checks([bigpca.PCA(), bigpca.RobustPCA(), bigpca.KernelPCA(kernel="rbf")])
def test_estimators_pass_scikit_learns_checks(estimator, check):
    check(estimator)
