"""The loop. Each tick collects finished steps, asks the scheduler for a plan, and runs it. One thread calls it."""

import logging
from collections import deque
from collections.abc import Iterable

from cosyserve.engine.delivery import ActiveRequest
from cosyserve.engine.segment import ActiveSegment
from cosyserve.errors import CapacityError, GenerationError, InvalidAudioError, InvalidLogitsError
from cosyserve.frontend.request import Segment
from cosyserve.models.config import ModelConfig
from cosyserve.models.prompt import Prompt
from cosyserve.runner.flow import FlowRow
from cosyserve.runner.graphs import CaptureError
from cosyserve.runner.lm import LmRunner, PendingTokens
from cosyserve.runner.platforms import Platform
from cosyserve.runner.wave import PendingWave, WaveRow, WaveRunner, WaveState
from cosyserve.sampling.params import INVALID, REDRAWN
from cosyserve.scheduler.plans import LmPlan, LmWork, Overflow, WavePlan, WaveWork
from cosyserve.scheduler.scheduler import NOTHING, TOKEN, Scheduler
from cosyserve.scheduler.states import AWAITING_TEXT, DRAINING, RUNNING, RequestState, SegmentState
from cosyserve.speech import Speech

logger = logging.getLogger(__name__)

LM_STEPS_IN_FLIGHT = 2  # so that a GPU has the next step queued when this one ends
SEGMENTS_AHEAD = 3  # of a live request: one in the flow, one in the LM, and one at hand


class Loop:
    def __init__(
        self, config: ModelConfig, scheduler: Scheduler, lm: LmRunner, wave: WaveRunner, platform: Platform
    ) -> None:
        self.scheduler, self.lm, self.wave = scheduler, lm, wave
        self._config, self.platform = config, platform
        self.requests: dict[RequestState, ActiveRequest] = {}
        self.segments: dict[SegmentState, ActiveSegment] = {}
        self._lm_flights: deque[tuple[LmPlan, PendingTokens]] = deque()
        self._wave_flight: tuple[WavePlan | Prompt, PendingWave] | None = None  # a prompt, where it is solved ahead

    @property
    def in_flight(self) -> bool:
        return bool(self._lm_flights or self._wave_flight)

    @property
    def has_result(self) -> bool:
        if self._lm_flights and self._lm_flights[0][1].ready():
            return True
        return self._wave_flight is not None and self._wave_flight[1].ready()

    def add(self, active: ActiveRequest) -> None:
        self.requests[active.state], request = active, active.request
        self.scheduler.open(active.state)
        for segment in request.segments:
            self.supply(active, segment)
        if request.producer:  # a whole file's segments end out of order, so it needs more than one batch of them
            ahead = SEGMENTS_AHEAD if request.live else 2 * self.scheduler.width
            request.producer.allow(ahead - len(request.segments))
        else:
            self.supply(active, None)

    def supply(self, request: ActiveRequest, segment: Segment | None) -> None:
        """A request's next segment or instalment of one, or None after its last."""
        if request.over:
            return
        request.state.tokens_to_come = segment.tokens_after if segment else 0
        if segment is None:
            request.has_all_segments = True
            self.scheduler.delivered(request.state, self._deliver(request))
        elif segment.is_only_a_pause:
            request.last_pause, request.last_marks = segment.pause or 0.0, segment.last_marks
        elif active := request.awaiting_text:
            active.instalments.append(segment)
            self._extend(active)
        else:
            active = request.add(segment, self._config)
            self.segments[active.state] = active
            self.scheduler.append(active.state)

    def _extend(self, active: ActiveSegment) -> None:
        if active.state.status is AWAITING_TEXT and active.instalments:
            segment = active.advance()
            self.scheduler.extend(active.state, len(segment.lm_input), segment.max_tokens, segment.awaits_text)
            if active.request.producer:
                active.request.producer.allow(1)

    def close(self, request: ActiveRequest, last: BaseException | Speech | None = None) -> None:
        """Ends a request early, with an error or a last chunk for its reader, unless that has gone."""
        if self.requests.pop(request.state, None) is None:
            return
        if last is not None:
            request.audio.put(last)
        request.over = True
        for segment in request.state.segments:
            del self.segments[segment]
        self.scheduler.close(request.state)

    def abort(self) -> None:
        """Ends every request."""
        for request in list(self.requests.values()):
            self.close(request, request.aborted())

    def flush(self) -> None:
        """Forgets the kept prefixes and the solved prompts that nothing is using."""
        ahead = self._wave_flight and self._wave_flight[0]
        self.scheduler.flush(keep=ahead if isinstance(ahead, Prompt) else None)

    def tick(self) -> bool:
        """Collects what is finished and starts one step. False if there was none to start."""
        if self._wave_flight and self._wave_flight[1].ready():
            (started, pending), self._wave_flight = self._wave_flight, None
            if isinstance(started, WavePlan):
                self._collect_wave(started, pending)
            else:
                self.scheduler.wave.finish_ahead(started, True)
        while self._lm_flights and self._lm_flights[0][1].ready():
            self._collect_lm(*self._lm_flights.popleft())
        plan = self.scheduler.plan(len(self._lm_flights) < LM_STEPS_IN_FLIGHT, self._wave_flight is None)
        if isinstance(plan, LmPlan):
            self._run_lm(plan)
        elif isinstance(plan, WavePlan):
            self._run_wave(plan)
        elif isinstance(plan, Overflow):
            message = f"A segment outgrew the whole {plan.cache} cache. Raise --cache-gb."
            self._fail(plan.segment, CapacityError(message))
        return plan is not None

    def reserve_prompt(self, prompt: Prompt) -> bool:
        """Whether there is room to solve it ahead of any request."""
        return self.scheduler.wave.reserve_ahead(prompt, len(prompt.tokens))

    def solve_prompt(self, prompt: Prompt) -> bool:
        """Starts a reserved prompt's next chunk, or is False. Nothing may be in flight."""
        if not (pages := self.scheduler.wave.plan_ahead(prompt)):
            return False
        row = WaveRow(FlowRow(prompt, [], len(pages) - 1, pages), WaveState(), emits=False, last=False)
        try:
            self._wave_flight = prompt, self.wave.submit([row])
        except CaptureError:
            raise
        except Exception as error:
            logger.warning("A prompt can't be solved ahead, so its first request will solve it: %r", error)
            self.platform.probe()
            self.scheduler.wave.finish_ahead(prompt, False)
        return self._wave_flight is not None

    def _fail(self, segment: SegmentState, error: GenerationError) -> None:
        if segment in self.segments:
            logger.error("A request failed: %s", error)
            self.close(self.requests[segment.request], error)

    def _fail_step(self, stage: str, work: Iterable[LmWork | WaveWork], cause: Exception) -> None:
        """An error in a step, such as running out of memory, costs the requests in it and no others.

        But if it has left the device unfit for the next step, the loop dies, so that the health check says so.
        """
        if isinstance(cause, CaptureError):
            raise cause
        logger.error("A %s step failed.", stage, exc_info=cause)
        self.platform.probe()
        cause.__traceback__ = None  # whose frames would keep the step's tensors alive
        for item in work:
            error = GenerationError(f"The {stage} step failed: {type(cause).__name__}: {cause}")
            error.__cause__ = cause
            self._fail(item.segment, error)
            if isinstance(item, LmWork):
                self.scheduler.finish_lm(item, NOTHING)
            else:
                self.scheduler.finish_wave(item, None)

    def _run_lm(self, plan: LmPlan) -> None:
        try:
            self._lm_flights.append((plan, self.lm.submit([self.segments[w.segment].lm_row(w) for w in plan.work])))
        except Exception as error:
            self._fail_step("LM", plan.work, error)

    def _run_wave(self, plan: WavePlan) -> None:
        try:
            self._wave_flight = plan, self.wave.submit([self.segments[w.segment].wave_row(w) for w in plan.work])
        except Exception as error:
            self._fail_step("token-to-wave", plan.work, error)

    def _collect_lm(self, plan: LmPlan, pending: PendingTokens) -> None:
        counters = self.scheduler.counters
        self.scheduler.record_step(plan)
        for row, (work, token) in enumerate(zip(plan.work, pending.result().tolist(), strict=False)):
            outcome, was_running = NOTHING, work.segment.status is RUNNING
            if work.position is not None and was_running:
                if token == INVALID:
                    counters.invalid_logits += 1
                    message = f"The LM's logits for token {work.position} hold NaN or +inf, or nothing finite."
                    self._fail(
                        work.segment, InvalidLogitsError(f"{message} Check the weights, or try --dtype float32.")
                    )
                else:
                    counters.tokens += 1
                    counters.ras_rejections += token >= REDRAWN
                    active = self.segments[work.segment]
                    outcome = active.accept(token % REDRAWN)
                    if active.request.rollout and pending.logprobs:
                        active.logprobs.append(float(pending.logprobs.result()[row]))
                    if active.attention and pending.heads:
                        active.attention.take(pending.heads, row, work.start + work.count - 1, outcome is TOKEN)
            self.scheduler.finish_lm(work, outcome)
            if work.segment.status is AWAITING_TEXT:
                self._extend(self.segments[work.segment])
            elif work.segment.status is DRAINING and not self.segments[work.segment].request.voiced:
                self.segments.pop(work.segment).ended = True
                self.scheduler.finish_unvoiced(work.segment)
                self._deliver(self.requests[work.segment.request])
            elif work.segment.status is DRAINING and was_running:
                self._check(self.segments[work.segment])

    def _check(self, active: ActiveSegment) -> None:
        """Counts the faults of a segment whose LM has just ended, and makes it again if its request wants that."""
        counters, kinds = self.scheduler.counters, [fault.kind for fault in active.check()]
        counters.skips += kinds.count("skipped")
        counters.repeats += kinds.count("repeated")
        counters.run_ons += kinds.count("run_on")
        if kinds and active.attempt < active.request.remakes:
            counters.remakes += 1
            again = self.requests[active.state.request].remake(self.segments.pop(active.state))
            self.segments[again.state] = again
            self.scheduler.substitute(active.state, again.state)

    def _collect_wave(self, plan: WavePlan, pending: PendingWave) -> None:
        self.scheduler.record_step(plan)
        for work, samples, state in zip(plan.work, pending.result(), pending.states, strict=True):
            seconds = 0.0
            if samples is None:
                self.scheduler.counters.invalid_audio += 1
                message = "The flow or the vocoder gave NaN or infinity. Check the weights, or try --dtype float32."
                self._fail(work.segment, InvalidAudioError(message))
            elif active := self.segments.get(work.segment):
                active.wave_state = state
                if len(samples):
                    active.emit(work, samples)
                    if work.last:
                        del self.segments[work.segment]
                    if not self.scheduler.pace.holds_back(work):
                        seconds = self._deliver(self.requests[work.segment.request])
            self.scheduler.finish_wave(work, None if samples is None else seconds)

    def _deliver(self, request: ActiveRequest) -> float:
        seconds = request.deliver()
        if request.over:
            del self.requests[request.state]
        return seconds
