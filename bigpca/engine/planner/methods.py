"""Merged into `fit`."""

from bigpca.engine.planner.fit import Request, natural_dtype  # noqa: F401
