"""The words of the admin operations, which are SGLang's."""

from collections.abc import Iterable, Set

from cosyserve.errors import InvalidRequestError

TAGS = ("weights", "kv_cache", "cuda_graph")
ACTIONS = ("snapshot", "reset_tensors", "compare", "checksum")


def check_tags(tags: Iterable[str] | None) -> set[str]:
    """None means all of them."""
    if tags is None:
        return set(TAGS)
    if isinstance(tags, str) or not isinstance(tags, Iterable):
        raise InvalidRequestError(f"tags must be a list, or None for all, not {tags!r:.80}.", "tags")
    chosen = list(tags)
    if unknown := [tag for tag in chosen if tag not in TAGS]:
        raise InvalidRequestError(f"Unknown tag {unknown[0]!r:.80}. The tags are {', '.join(TAGS)}.", "tags")
    return set(chosen)


def check_action(action: str) -> None:
    if action not in ACTIONS:
        raise InvalidRequestError(f"Unknown action {action!r:.80}. The actions are {', '.join(ACTIONS)}.", "action")


def why_unavailable(released: Set[str], scrambled: bool) -> str:
    """Empty where nothing keeps an engine from speaking."""
    if released:
        return f"The engine's memory is released ({', '.join(sorted(released))}). It speaks again once that is resumed."
    return "The weights are scrambled. The engine speaks again after an update." if scrambled else ""
