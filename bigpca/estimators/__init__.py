"""The Python interface: scikit-learn estimators, and the functions beside them."""
