"""Records of what was done to the input, which become sentences in summaries, models and warnings."""

from __future__ import annotations

import inspect
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from bigpca.errors import DataWarning, listing
from bigpca.words import counted

_MOST_PER_INPUT_NOTES = 30


@dataclass(frozen=True)
class Note:
    """One fact about how an input was read or prepared.

    Attributes
    ----------
    text
        The sentence. "{count}" in it stands for `count` with its `noun`, such as "3 variants".
    kind
        "change" if samples, features or values were left out or altered without the user having asked for it, which
        is a `DataWarning` in Python. Otherwise "remark".
    count, noun
        How many things the note is about. Joined inputs add up the counts of notes that are otherwise equal.
    names
        The labels of the rows or samples concerned. They are listed after the sentence, but never stored in a model,
        so `text` must not hold any.
    """

    text: str
    kind: Literal["change", "remark"] = "remark"
    count: int = 0
    noun: str = ""
    names: tuple[str, ...] = ()

    def __str__(self) -> str:
        sentence = self.text.replace("{count}", counted(self.count, self.noun)) if self.noun else self.text
        return f"{sentence.removesuffix('.')}: {listing(self.names)}." if self.names else sentence


def anonymous(notes: Iterable[Note]) -> tuple[str, ...]:
    """Return the sentences of `notes` without the names of samples, as a model stores them."""
    return tuple(str(replace(note, names=())) for note in notes)


def warn_of_changes(notes: Iterable[Note]) -> None:
    """Issue a `DataWarning` for each note of a change, attributed to the first caller outside bigpca."""
    for note in notes:
        if note.kind == "change":
            frame, level = inspect.currentframe(), 1
            while frame and frame.f_globals.get("__name__", "").partition(".")[0] == "bigpca":
                frame, level = frame.f_back, level + 1
            warnings.warn(str(note), DataWarning, stacklevel=level)


def merge_notes(notes: Sequence[Sequence[Note]], inputs: Sequence[str]) -> list[Note]:
    """Merge the notes of several `inputs`. Counts are added up, and what holds for every input is said once."""
    totals: dict[Note, Note] = {}
    for note in (note for own in notes for note in own if note.noun):
        key = replace(note, count=0, names=())
        total = totals.get(key, key)
        names = tuple(dict.fromkeys(total.names + note.names))
        totals[key] = replace(note, count=total.count + note.count, names=names)
    common = [note for note in notes[0] if not note.noun and all(note in own for own in notes)]
    single = [(name, note) for name, own in zip(inputs, notes, strict=True) for note in own]
    single = [(name, note) for name, note in single if not note.noun and note not in common]
    merged = [*totals.values(), *(replace(note, text=f"Each input: {note.text}") for note in common)]
    for name, note in single[:_MOST_PER_INPUT_NOTES]:  # Files are often named after samples.
        merged.append(replace(note, text=f"In one input: {note.text}", names=(name, *note.names)))
    if rest := [note for _, note in single[_MOST_PER_INPUT_NOTES:]]:
        changed = any(note.kind == "change" for note in rest)
        merged.append(Note("The other inputs have {count}.", "change" if changed else "remark", len(rest), "more note"))
    return merged
