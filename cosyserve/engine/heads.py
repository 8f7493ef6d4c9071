"""Finds the heads that follow the text in one LM, by having it speak a few sentences, and keeps the choice on disk."""

import contextlib
import hashlib
import itertools
import json
import logging
import math
import threading
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from cosyserve.engine.worker import Worker
from cosyserve.errors import GenerationError
from cosyserve.files import replacing
from cosyserve.frontend.frontend import Frontend
from cosyserve.models.checkpoint import Checkpoint
from cosyserve.models.config import Heads
from cosyserve.runner.eviction import least_used, mark_used
from cosyserve.take import Takes
from cosyserve.text.lexicon import Lexicon
from cosyserve.timing.heads import LEAST_SCORE, best_heads, scores
from cosyserve.voices.enrol import always_wanted
from cosyserve.voices.folders import cache_folder

logger = logging.getLogger(__name__)

FORMAT = 1  # of the file, and of the sentences and scores that led to it
MAX_FILES = 256
SENTENCES = (
    "The ferry leaves before sunrise, so bring warm clothes.",
    "Nobody expected such heavy traffic near the station.",
    "Could you carry these boxes upstairs after lunch?",
    "My brother grows yellow roses behind his workshop.",
)
MOST_TOKENS = 200  # of each; a sound LM needs half


class HeadFinder:
    """For one LM's weights. It does nothing until it is first asked."""

    def __init__(self, checkpoint: Checkpoint, stamp: Sequence[int] | None) -> None:
        """`stamp` is that of the LM's file when it was read."""
        config, source = checkpoint.config, checkpoint.source(checkpoint.lm_file).resolve()
        self._all: Heads = tuple(itertools.product(range(config.lm.layers), range(config.lm.heads)))
        self._name = hashlib.sha256(ascii((FORMAT, source, stamp, config.lm, config.rules)).encode()).hexdigest()[:32]
        self._lock = threading.Lock()
        self._heads: Heads | None = None

    def heads(self, frontend: Frontend, worker: Worker) -> Heads:
        """None of them, if none follows the text. The worker must be that of these weights."""
        with self._lock:
            if self._heads is None:
                path = cache_folder() / "heads" / f"{self._name}.json"
                if (heads := self._read(path)) is None:
                    self._write(path, heads := self._search(frontend, worker))
                if heads:
                    logger.info("Word times come from the LM's heads %s, as (layer, head).", list(heads))
                else:
                    logger.warning(
                        "No head of this LM follows the text: word times are estimated, and no fault is seen."
                    )
                self._heads = heads
            return self._heads

    def _search(self, frontend: Frontend, worker: Worker) -> Heads:
        logger.info("Finding the LM's heads that follow the text. The choice is kept for later starts.")
        request = frontend.rollout_request(SENTENCES[0], None, {"seed": 0}, always_wanted, math.inf, 1, False)
        segmenter = frontend.segmenter(frontend.voices.get(None), language="en", timed=True, lexicon=Lexicon({}))
        takes = [next(segmenter.whole(sentence)) for sentence in SENTENCES]
        takes = [replace(one, max_tokens=min(one.max_tokens, MOST_TOKENS)) for one in takes]
        (chunk,) = worker.stream(replace(request, segments=takes, heads=self._all))
        assert isinstance(chunk, Takes)
        if any(take.finish_reason == "abort" for take in chunk.takes):
            raise GenerationError("The request was aborted by the engine's operator.")
        scored = np.mean([scores(seen, one.words) for seen, one in zip(chunk.attention, takes, strict=True)], 0)
        logger.info("The best head scores %.2f, and %.2f is needed.", scored.max(), LEAST_SCORE)
        return best_heads(self._all, scored)

    def _read(self, path: Path) -> Heads | None:
        with contextlib.suppress(OSError, ValueError, LookupError, TypeError):
            heads = tuple(self._all[self._all.index(tuple(head))] for head in json.loads(path.read_bytes())["heads"])
            mark_used(path)
            return heads
        return None

    def _write(self, path: Path, heads: Heads) -> None:
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with replacing(path) as file:
                file.write(json.dumps({"heads": heads}).encode())
            for old in least_used(path.parent.iterdir(), MAX_FILES, lambda _: 1):
                old.unlink(missing_ok=True)
        except OSError as error:
            logger.warning("That can't be cached, so it is done at each start. Set XDG_CACHE_HOME. (%s)", error)
