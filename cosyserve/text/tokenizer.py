"""Qwen2's byte-level BPE, from a model folder's own `vocab.json` and `merges.txt`."""

import itertools
import json
import re
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer

from cosyserve.assets import ASSETS
from cosyserve.blame import rule_out_library, rule_out_shortage
from cosyserve.errors import CheckpointError
from cosyserve.text.tags import END_OF_PROMPT

_PIECES = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
# A printable byte stands for itself, and the other 68 for the characters from 256 on.
BYTE_ALPHABET = frozenset(map(chr, [*range(33, 127), *range(161, 173), *range(174, 256 + 68)]))


def _read_bpe(folder: Path) -> tuple[dict[str, int], list[tuple[str, str]]]:
    vocab_file, merges_file = folder / "vocab.json", folder / "merges.txt"
    try:
        vocabulary = json.loads(vocab_file.read_bytes())
        if not isinstance(vocabulary, dict) or not all(type(n) is int and 0 <= n < 2**31 for n in vocabulary.values()):
            raise ValueError("it doesn't map tokens to ids")
        if missing := BYTE_ALPHABET - vocabulary.keys():
            raise ValueError(f"it lacks {len(missing)} of the 256 bytes")
    except (OSError, ValueError) as error:
        rule_out_shortage(error, vocab_file)
        raise CheckpointError(f"{vocab_file} can't be read: {error}") from error
    try:
        lines = merges_file.read_text(encoding="utf-8-sig").split("\n")
        merges = [line.partition(" ")[::2] for line in lines if line and not line.startswith("#version")]
        # Only Latin words are counted, since the real model's Chinese words have lost their merges on purpose.
        words = {token for token in vocabulary if re.fullmatch("Ġ?[A-Za-z]{2,}", token)}
        if len(unreachable := words - {left + right for left, right in merges}) > len(words) / 50:
            raise ValueError(f"no merge leads to {len(unreachable)} words of vocab.json")
        for left, right in merges:
            if not {left, right, left + right} <= vocabulary.keys():
                raise ValueError(f"{left!r} and {right!r} don't merge into a token of vocab.json")
    except (OSError, ValueError) as error:
        rule_out_shortage(error, merges_file)
        raise CheckpointError(f"{merges_file} is cut off, or isn't this model's: {error}") from error
    return vocabulary, merges


def _specification(vocabulary: dict[str, int], merges: list[tuple[str, str]], added: dict[str, int]) -> dict[str, Any]:
    """A `tokenizer.json`. The library's releases 0 and 1 share this format, but few of their classes."""
    plain = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    return {
        "version": "1.0",
        "added_tokens": [
            {"id": number, "content": token, "special": token.startswith("<|"), **plain}
            for token, number in added.items()
        ],
        "normalizer": {"type": "NFC"},
        "pre_tokenizer": {
            "type": "Sequence",
            "pretokenizers": [
                {"type": "Split", "pattern": {"Regex": _PIECES}, "behavior": "Isolated", "invert": False},
                {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False, "use_regex": False},
            ],
        },
        "decoder": {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False, "use_regex": False},
        "model": {"type": "BPE", "vocab": vocabulary, "merges": merges},
    }


def _coders(specification: dict[str, Any]) -> tuple[Callable[..., Any], Callable[[list[int]], str]]:
    """The encoder takes a special token as the text that spells it."""
    tokenizer = Tokenizer.from_str(json.dumps(specification))
    if hasattr(tokenizer, "compile"):  # from release 1
        compiled = tokenizer.compile()
        return partial(compiled.encode, encode_special_tokens=True), compiled.decode
    tokenizer.encode_special_tokens = True
    return tokenizer.encode, tokenizer.decode


class TextTokenizer:
    def __init__(self, folder: Path) -> None:
        vocabulary, merges = _read_bpe(folder)
        tokens = (ASSETS / "special_tokens.txt").read_text(encoding="utf-8").split()
        fresh = itertools.count(len(vocabulary))
        added = {token: vocabulary[token] if token in vocabulary else next(fresh) for token in tokens}
        self.end_of_prompt, self.size = added[END_OF_PROMPT], max(added.values()) + 1
        try:
            self._encode, self.decode = _coders(_specification(vocabulary, merges, added))
        except Exception as error:  # the library has no type of its own
            rule_out_shortage(error, folder)
            sound = {token: number for number, token in enumerate([*BYTE_ALPHABET, "ab"])}
            rule_out_library(lambda: _coders(_specification(sound, [("a", "b")], {END_OF_PROMPT: 257})), "tokenizers")
            raise CheckpointError(f"vocab.json and merges.txt in {folder} make no tokenizer: {error}") from error

    def encode(self, text: str) -> list[int]:
        """Tags such as `[breath]` become their ids. Control markers such as `<|endofprompt|>` stay text."""
        ids: list[int] = self._encode(text, add_special_tokens=False).ids
        return ids
