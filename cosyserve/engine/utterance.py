"""One request inside the loop: it puts its segments' audio in order, with even pauses between them."""

import logging
from collections import deque
from dataclasses import replace

import numpy as np

from cosyserve.engine.job import Job
from cosyserve.engine.request import Part, Request
from cosyserve.models.config import SAMPLE_RATE, SAMPLES_PER_TOKEN, ModelConfig
from cosyserve.scheduler.states import Segment, Stream
from cosyserve.speech import FinishReason, Speech, SpokenSegment, join

logger = logging.getLogger(__name__)

NOTHING_TO_SAY = SAMPLE_RATE // 5  # samples of silence for a text with no words
MIN_PREFIX = 4  # positions; fewer aren't worth a copy


class Utterance:
    def __init__(self, request: Request, config: ModelConfig) -> None:
        self.request, self._config = request, config
        self.stream = Stream(request.live)
        self.complete = False  # every part has come
        self.over = False  # its last chunk is sent
        self._jobs: deque[Job] = deque()  # those with audio still to send
        self._begun = 0
        self._samples = 0  # sent
        self._start: int | None = None  # the sample at which the first of the jobs began to be heard
        self._silence: int | None = None  # tokens of it that the last segment ended in
        self._finish_reason: FinishReason = "stop"

    @property
    def awaiting_text(self) -> Job | None:
        """The job that the next part continues, if it doesn't begin one."""
        job = self._jobs[-1] if self._jobs else None
        return job if job and (job.next_parts[-1] if job.next_parts else job.part).awaits_text else None

    def begin(self, part: Part) -> Job:
        request, prompt = self.request, self.request.prompt
        sizes = len(prompt.tokens), len(part.lm_input), part.max_tokens, part.expected_tokens, len(part.tokens)
        prefix = part.lm_input[: part.prefix] if part.prefix >= MIN_PREFIX else ()
        paged = not request.full_attention
        segment = Segment(self.stream, prompt, *sizes, awaits_text=part.awaits_text, paged=paged, prefix=prefix)
        self._jobs.append(Job(request, self._begun, part, segment, self._config))
        self._begun += 1
        return self._jobs[-1]

    def send(self) -> float:
        """Gives the reader all that is next in order, and returns the seconds for which it will play."""
        before = self._samples
        while self._jobs and self._jobs[0].chunks:
            job = self._jobs[0]
            chunk = job.chunks.popleft()
            if self._start is None:
                pause = self._pause_before(job)
                chunk, self._start = join([pause, chunk]), self._samples + len(pause.samples)
            self._samples += len(chunk.samples)
            if chunk.finish_reason:
                chunk = replace(chunk, segments=self._end(job, self._start))
            self._put(chunk)
        if self.complete and not self._jobs and not self.over:  # the text ended after its audio did
            self._put(Speech(np.zeros(0 if self._begun else NOTHING_TO_SAY, np.float32), SAMPLE_RATE, []))
        return (self._samples - before) / SAMPLE_RATE / self.request.shaper.speed

    def _pause_before(self, job: Job) -> Speech:
        """What the model's own silence on both sides leaves of the pause. It counts as tokens, but skips the flow."""
        count = 0 if self._silence is None else max(0, job.part.pause - self._silence - job.count_silence(job.spoken))
        tokens = list(self._config.rules.silence_ids[:1] or (0,)) * count
        return Speech(np.zeros(count * SAMPLES_PER_TOKEN, np.float32), SAMPLE_RATE, tokens)

    def _end(self, job: Job, start: int) -> list[SpokenSegment]:
        self._jobs.popleft()
        self._start, self._silence, part = None, job.count_silence(reversed(job.spoken)), job.part
        if self.request.feed:
            self.request.feed.allow(1)
        if job.finish_reason == "length":
            self._finish_reason = "length"
            if part.min_tokens < part.max_tokens:
                logger.warning("The LM didn't stop, so a segment was cut at its limit of %d tokens.", part.max_tokens)
        rate = SAMPLE_RATE * self.request.shaper.speed
        return [SpokenSegment(part.text, start / rate, self._samples / rate, part.text_tokens)] if part.lm_input else []

    def _put(self, chunk: Speech) -> None:
        self.over = self.complete and not self._jobs
        chunk = replace(chunk, finish_reason=self._finish_reason if self.over else None)
        self.stream.paused = self.request.channel.put(chunk)
