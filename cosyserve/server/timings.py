"""A chunk's words, marks and faults as JSON, the same in every protocol."""

from dataclasses import asdict
from typing import Any

from cosyserve.speech import Speech


def timings(chunk: Speech) -> dict[str, list[dict[str, Any]]]:
    """Empty if it has none of them."""
    lists: dict[str, list[Any]] = {"words": chunk.words, "marks": chunk.marks, "faults": chunk.faults}
    return {name: list(map(asdict, items)) for name, items in lists.items()} if any(lists.values()) else {}
