"""Gathers what the page shows. It goes in as JSON, which page.js puts into the document as text and never as markup."""

from __future__ import annotations

import html
import json
import string
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from tilewright.debug.explain.listings import Place, listings, source_sections
from tilewright.passes.runner import Record

_FIGURES = {
    "threads": "threads",
    "registers": "registers",
    "spill_bytes": "bytes spilled",
    "shared": "bytes of shared memory",
    "scratch_bytes": "bytes of scratch",
}
_PICTURED = ("layout", "swizzle")


class Subject(NamedTuple):
    name: str
    target: str
    place: Place  # of the kernel's `def`
    settings: Mapping[str, str]  # its arguments and options
    record: Record
    metadata: Mapping[str, Any]
    traffic: Mapping[str, Mapping[Place, int]]  # what the simulator counted on each line


class _Places(dict[Place, int]):
    """Numbers each place as it is first asked for."""

    def __missing__(self, place: Place) -> int:
        self[place] = len(self)
        return self[place]

    def number(self, place: Any) -> int:
        return self[place[0], place[1]] if place and place[1] else -1


def render_page(subject: Subject) -> str:
    places, metadata = _Places(), subject.metadata
    steps = [
        {
            "name": name,
            "seconds": seconds,
            "lines": None if lines is None else [(text, places.number(at), mark) for text, at, mark in lines],
        }
        for name, seconds, lines in listings(subject.record)
    ]
    notes = [_note(topic, fact, places) for topic, fact in subject.record.notes]
    traffic = {topic: [[places[at], n] for at, n in counts.items()] for topic, counts in subject.traffic.items()}
    data = {
        "name": subject.name,
        "target": subject.target,
        "settings": subject.settings,
        "figures": [[metadata[key], label] for key, label in _FIGURES.items() if metadata.get(key) is not None],
        "attempts": metadata.get("attempts", []),
        "warnings": metadata.get("ptxas_warnings", []),
        "steps": steps,
        "notes": list({json.dumps(note, default=str): note for note in notes}.values()),
        "traffic": traffic,
        "places": list(places),
        "sources": source_sections(subject.place, places),
    }
    page, style, script = (Path(__file__).with_suffix(end).read_text("utf-8") for end in (".html", ".css", ".js"))
    encoded = json.dumps(data, separators=(",", ":"), default=str).replace("<", "\\u003c")
    return string.Template(page).substitute(title=html.escape(subject.name), style=style, script=script, data=encoded)


def _note(topic: str, fact: Any, places: _Places) -> dict[str, Any]:
    if isinstance(fact, dict) and topic in ("access", *_PICTURED):
        fields = {key: value for key, value in fact.items() if key != "location"}
        return {**fields, "topic": topic, "place": places.number(fact.get("location"))}
    note = {"topic": topic, "place": places.number(getattr(fact, "location", None)), "text": str(fact)}
    return note | {key: getattr(fact, key) for key in ("accepted", "reason") if hasattr(fact, key)}
