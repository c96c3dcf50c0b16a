"""Carrying plans out: fits, streaming fits and the model's linear maps. Nothing here imports scikit-learn."""
