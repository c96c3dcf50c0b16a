"""Merged into `fit`."""

from bigpca.engine.planner.fit import Plan  # noqa: F401
