"""The digests that named checkpoints in format 1. They took in every field of an object, and its class's module."""

from __future__ import annotations

import re
import sys
from types import FunctionType, ModuleType
from typing import Any

from bigpca.arrays.base import PlainArray
from bigpca.passes.digests import Digester, bare_name
from bigpca.sources.array import ArraySource
from bigpca.sources.base import Storage, Traits
from bigpca.sources.bed import PackedFile
from bigpca.sources.columns import Column
from bigpca.sources.scratch import ScratchArray

_MOVED = {
    "Packing": "bigpca.sources.packing.Packing",
    "Unpacked": "bigpca.sources.packing.Unpacked",
    "RowGroups": "bigpca.sources.parquet._RowGroups",
    "ScratchArray": "bigpca.sources.triples.ScratchArray",
}
_LATER_NOTES = re.compile("of padding after the array|is rounded to multiples of|Leave them out with drop_columns")


class Format1(Digester):
    @staticmethod
    def hashed(data: bytes) -> bytes:
        """With the true names of the modules of `_class_at`."""
        return re.sub(rb"(bigpca\.\w+):", rb"\1.", data)

    def reduce_code(self, code: type | FunctionType) -> Any:
        return NotImplemented

    def describe(self, kind: type, state: dict[str, Any]) -> tuple[type, dict[str, Any]]:
        if kind is Storage:
            del state["held"]
        if kind is Traits:
            state["notes"] = tuple(note for note in state["notes"] if not _LATER_NOTES.search(note))
        if kind is Column and state["kind"] != "text":
            state["cells"] = ()
        if isinstance(array := state.get("array"), ScratchArray):
            # Tables and VCF files had sources of their own, which held the scratch file beside a plain array.
            plain = {"array": PlainArray(array.location, 0, array.shape, array.dtype), "scratch": array.owner}
            if kind is PackedFile:
                return _class_at("bigpca.sources.vcf._DecodedVcf"), state | plain
            if kind is ArraySource and array.location in state["traits"].files:
                return _class_at("bigpca.sources.decoded.Decoded"), state | plain
        return _class_at(_MOVED[name]) if (name := bare_name(kind)) in _MOVED else kind, state


def _class_at(path: str) -> type:
    """An empty class for one that is gone. Pickle looks up what it names, so it gets a module: bigpca.sources:vcf."""
    package, module, name = path.rsplit(".", 2)
    place = f"{package}:{module}"
    members = vars(sys.modules.setdefault(place, ModuleType(place)))
    return members.setdefault(name, type(name, (), {"__module__": place}))


digest = Format1.digest
