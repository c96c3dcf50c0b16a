"""Merged into `layouts`."""

from bigpca.engine.planner.layouts import Step, beside, require_memory  # noqa: F401
