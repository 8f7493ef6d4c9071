"""A rollout while the loop has it. Its segments are takes of one text, and its reader gets them all at the end."""

from dataclasses import replace

import numpy as np

from cosyserve.engine.delivery import ActiveRequest
from cosyserve.engine.segment import ActiveSegment
from cosyserve.models.config import SAMPLE_RATE
from cosyserve.speech import Speech, join
from cosyserve.take import Take, Takes


class ActiveRollout(ActiveRequest):
    def deliver(self) -> float:
        """Returns the seconds of audio that were made since the last call."""
        before, self._samples = self._samples, sum(active.samples_out for active in self._segments)
        if self.has_all_segments and not self.over and all(active.ended for active in self._segments):
            self.over = True
            self.audio.put(self.aborted())
        return (self._samples - before) / SAMPLE_RATE

    def aborted(self) -> Speech | Exception:
        """The takes as far as they have come."""
        takes = list(map(self._take, self._segments))
        seen = [one.attention.weights()[:, one.sounding()] for one in self._segments if one.attention]
        return self._telling(Takes(np.zeros(0, np.float32), SAMPLE_RATE, [], "stop", takes=takes, attention=seen))

    def _telling(self, speech: Speech) -> Speech:
        return replace(speech, seed=self.request.seed, skipped=list(self.request.segments[0].skipped))

    def _take(self, active: ActiveSegment) -> Take:
        lm, ids = active.config.lm, active.segment.lm_input
        task = ids.index(lm.task)
        return Take(
            tokens=active.sampled + ([] if active.stop_id is None else [active.stop_id]),
            logprobs=active.logprobs,
            finish_reason=active.finish_reason if active.ended else "abort",
            speech=self._telling(join(list(active.chunks))) if active.ended and self.request.voiced else None,
            text_ids=[row - lm.logits for row in ids[1:task]],
            prompt_tokens=list(ids[task + 1 :]),
            weight_version="",  # the engine's to fill in
            seed=self.request.seed,
        )
