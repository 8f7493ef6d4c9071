"""Plan, run, deliver. One thread calls all of this."""

import logging
from collections import deque
from collections.abc import Iterable

from cosyserve.engine.job import Job
from cosyserve.engine.request import Part, Request
from cosyserve.engine.utterance import Utterance
from cosyserve.errors import CapacityError, GenerationError, InvalidAudioError, InvalidLogitsError
from cosyserve.models.config import ModelConfig
from cosyserve.models.prompt import Prompt
from cosyserve.runner.flow import FlowRow
from cosyserve.runner.graphs import CaptureError
from cosyserve.runner.lane import Pending
from cosyserve.runner.lm import LmRunner
from cosyserve.runner.platforms import Platform
from cosyserve.runner.wave import PendingWave, WaveRow, WaveRunner, WaveState
from cosyserve.sampling.params import INVALID, REDRAWN
from cosyserve.scheduler.plans import LmPlan, LmWork, Overflow, WavePlan, WaveWork
from cosyserve.scheduler.scheduler import NOTHING, Scheduler
from cosyserve.scheduler.states import RUNNING, STOPPED, Segment

logger = logging.getLogger(__name__)

LM_STEPS_IN_FLIGHT = 2  # so that a GPU has the next step queued when this one ends
PARTS_AHEAD = 3  # of a live request: one in the flow, one in the LM, and one at hand


class Loop:
    def __init__(
        self, config: ModelConfig, scheduler: Scheduler, lm: LmRunner, wave: WaveRunner, platform: Platform
    ) -> None:
        self.scheduler, self.lm, self.wave = scheduler, lm, wave
        self._config, self.platform = config, platform
        self._open: dict[Request, Utterance] = {}
        self._jobs: dict[Segment, Job] = {}
        self._lm_flights: deque[tuple[LmPlan, Pending]] = deque()
        self._wave_flight: tuple[WavePlan | Prompt, PendingWave] | None = None  # a prompt, where it is solved ahead

    @property
    def in_flight(self) -> bool:
        return bool(self._lm_flights or self._wave_flight)

    @property
    def has_result(self) -> bool:
        if self._lm_flights and self._lm_flights[0][1].ready():
            return True
        return self._wave_flight is not None and self._wave_flight[1].ready()

    @property
    def has_requests(self) -> bool:
        return bool(self._open)

    @property
    def idle(self) -> bool:
        """Nothing is left of any request."""
        return not (self._open or self._jobs or self.in_flight) and self.scheduler.all_returned

    def add(self, request: Request) -> None:
        self._open[request] = utterance = Utterance(request, self._config)
        self.scheduler.open(utterance.stream)
        for part in request.parts:
            self.supply(request, part)
        if request.feed:  # a whole file's segments end out of order, so it needs more than one batch of them
            request.feed.allow((PARTS_AHEAD if request.live else 2 * self.scheduler.width) - len(request.parts))
        else:
            self.supply(request, None)

    def supply(self, request: Request, part: Part | None) -> None:
        """A request's next part, or None after its last."""
        if (utterance := self._open.get(request)) is None:
            return
        if part is None:
            utterance.complete = True
            self._send(utterance)
        elif job := utterance.awaiting_text:
            job.next_parts.append(part)
            self._extend(job)
        else:
            job = utterance.begin(part)
            self._jobs[job.segment] = job
            self.scheduler.append(job.segment)

    def _extend(self, job: Job) -> None:
        if job.segment.state is STOPPED and job.next_parts:
            part = job.advance()
            self.scheduler.extend(job.segment, len(part.lm_input), part.max_tokens, part.awaits_text)
            if job.request.feed:
                job.request.feed.allow(1)

    def resume(self, request: Request) -> None:
        if request in self._open:
            self._open[request].stream.paused = False

    def close(self, request: Request, error: BaseException | None = None) -> None:
        """Ends a request early. With no error, its reader has gone."""
        if (entry := self._open.pop(request, None)) is None:
            return
        if error is not None:
            request.channel.put(error)
        for segment in entry.stream.segments:
            del self._jobs[segment]
        self.scheduler.close(entry.stream)

    def turn(self) -> bool:
        """Delivers what is finished and starts one step. False if there was none to start."""
        if self._wave_flight and self._wave_flight[1].ready():
            (started, pending), self._wave_flight = self._wave_flight, None
            if isinstance(started, WavePlan):
                self._deliver_wave(started, pending)
            else:
                self.scheduler.wave.finish_ahead(started, True)
        while self._lm_flights and self._lm_flights[0][1].ready():
            self._deliver_lm(*self._lm_flights.popleft())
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

    def _fail(self, segment: Segment, error: GenerationError) -> None:
        if segment in self._jobs:
            logger.error("A request failed: %s", error)
            self.close(self._jobs[segment].request, error)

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
            self._lm_flights.append((plan, self.lm.submit([self._jobs[w.segment].lm_row(w) for w in plan.work])))
        except Exception as error:
            self._fail_step("LM", plan.work, error)

    def _run_wave(self, plan: WavePlan) -> None:
        try:
            self._wave_flight = plan, self.wave.submit([self._jobs[w.segment].wave_row(w) for w in plan.work])
        except Exception as error:
            self._fail_step("token-to-wave", plan.work, error)

    def _deliver_lm(self, plan: LmPlan, pending: Pending) -> None:
        counters = self.scheduler.counters
        self.scheduler.time(plan)
        for work, token in zip(plan.work, pending.result().tolist(), strict=False):
            outcome = NOTHING
            if work.position is not None and work.segment.state is RUNNING:
                if token == INVALID:
                    counters.invalid_logits += 1
                    message = f"The LM's logits for token {work.position} hold NaN or +inf, or nothing finite."
                    self._fail(
                        work.segment, InvalidLogitsError(f"{message} Check the weights, or try --dtype float32.")
                    )
                else:
                    counters.tokens += 1
                    counters.ras_rejections += token >= REDRAWN
                    outcome = self._jobs[work.segment].accept(token % REDRAWN)
            self.scheduler.finish_lm(work, outcome)
            if work.segment.state is STOPPED:
                self._extend(self._jobs[work.segment])

    def _deliver_wave(self, plan: WavePlan, pending: PendingWave) -> None:
        self.scheduler.time(plan)
        for work, samples, state in zip(plan.work, pending.result(), pending.states, strict=True):
            seconds = 0.0
            if samples is None:
                self.scheduler.counters.invalid_audio += 1
                message = "The flow or the vocoder gave NaN or infinity. Check the weights, or try --dtype float32."
                self._fail(work.segment, InvalidAudioError(message))
            elif job := self._jobs.get(work.segment):
                job.state = state
                if len(samples):
                    job.emit(work, samples)
                    if work.last:
                        del self._jobs[work.segment]
                    if not self.scheduler.pace.holds_back(work):
                        seconds = self._send(self._open[job.request])
            self.scheduler.finish_wave(work, None if samples is None else seconds)

    def _send(self, utterance: Utterance) -> float:
        seconds = utterance.send()
        if utterance.over:
            del self._open[utterance.request]
        return seconds
