"""The formats, fields and preprocessing steps that bigpca knows.

Entries name their code as "module:attribute", relative to this package. It is imported on first use, so that start-up
stays quick and the lower layers import no field.
"""

from __future__ import annotations

import importlib
from typing import Any

# What each kind of data adds to fits, transforms and joins, by the name in a source's `traits.field`.
FIELDS = {
    "genotypes": "genetics.field:GENOTYPES",
    "cells": "single_cell.field:CELLS",
}

# The preprocessing steps that a model stores and repeats, by the name that is stored.
STEPS: dict[str, str] = {}


def load(entry: str) -> Any:
    """Import and return the object that a registry entry names."""
    module, _, attribute = entry.partition(":")
    return getattr(importlib.import_module(f"bigpca.{module}"), attribute)
