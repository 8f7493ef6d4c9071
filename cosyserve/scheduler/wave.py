"""Token-to-wave's side of scheduling: the flow's pages, shared prompts, and the next batch of chunks."""

from collections.abc import Hashable, Iterable

from cosyserve.scheduler.plans import Limits, Overflow, WavePlan, WaveWork
from cosyserve.scheduler.pool import Pool
from cosyserve.scheduler.states import DRAINING, SegmentState, SharedPrompt, shared_chunks
from cosyserve.scheduler.stats import Counters


class WavePlanner:
    def __init__(self, limits: Limits, counters: Counters) -> None:
        self._batch, self._counters = limits.wave_batch, counters
        self._most_prompts = 8 + 2 * limits.lm_slots  # or one-off clips would in time touch every page that a CPU has
        self.pages = Pool(limits.flow_pages)
        self.prompts: dict[Hashable, SharedPrompt] = {}  # least recently taken first
        self._holders: set[SegmentState] = set()

    def fits(self, segments: Iterable[SegmentState]) -> bool:
        """Whether they all have room at their expected lengths. Reserving for the cap would waste most of a GPU."""
        prompts, own = {}, 0
        for segment in segments:
            if segment.paged:
                prompts[segment.prompt] = segment.shared_chunks
                known = segment.status is DRAINING or segment.spoken > segment.expected_tokens
                own += segment.own_chunks(segment.spoken if known else segment.expected_tokens)
        return sum(prompts.values()) + own <= self.pages.size

    def _prompt_of(self, segment: SegmentState) -> SharedPrompt | None:
        return segment.shared or self.prompts.get(segment.prompt)

    def _solving_prompt(self, segment: SegmentState) -> bool:
        prompt = self._prompt_of(segment)
        return segment.paged and (prompt.solved if prompt else 0) < segment.shared_chunks

    def can_run(self, segment: SegmentState) -> bool:
        if segment.order is None or segment.wave_in_flight:
            return False
        if segment.request.live and segment is not segment.request.segments[0]:
            return False
        if not segment.solved and self._solving_prompt(segment):
            prompt = self._prompt_of(segment)
            return not (prompt and prompt.in_flight)
        return segment.has_tokens_for(segment.chunks_done)  # recomputing is of use only if new audio follows

    def plan(self, segments: list[SegmentState], now: float) -> WavePlan | Overflow | None:
        """One chunk each for the first of these segments that can have one. They are in order of urgency."""
        runnable = list(filter(self.can_run, segments))
        for segment in runnable:
            if segment.paged and segment.shared_chunks + segment.chunks_done + 1 > self.pages.size:
                return Overflow(segment, "flow")
        work: list[WaveWork] = []
        for segment in runnable:
            if len(work) == self._batch:
                break
            alike = not work or work[0].segment.paged == segment.paged
            if alike and self.can_run(segment) and (not segment.paged or self._grow(segment)):
                work.append(self._start(segment))
        return WavePlan(work, now) if work else None

    def _start(self, segment: SegmentState) -> WaveWork:
        segment.wave_in_flight = True
        prompt = segment.shared
        if prompt and self._solving_prompt(segment):
            prompt.in_flight = True
            return WaveWork(segment, prompt.solved, prompt.pages[: prompt.solved + 1], prompt, False, False)
        pages = prompt.pages + segment.pages[: segment.solved + 1] if prompt else []
        last = segment.status is DRAINING and segment.solved + 1 == segment.own_chunks(segment.spoken)
        emits = segment.solved == segment.chunks_done
        return WaveWork(segment, segment.shared_chunks + segment.solved, pages, None, emits, last)

    def finish(self, work: WaveWork, succeeded: bool) -> None:
        work.segment.wave_in_flight = False
        if work.prompt:
            work.prompt.in_flight = False
            work.prompt.solved += succeeded
        elif succeeded:
            work.segment.solved += 1
            work.segment.chunks_done += work.emits
        if not succeeded and self.prompts.get(work.segment.prompt, False) is work.segment.shared:
            del self.prompts[work.segment.prompt]  # it may be the cause: its users keep it, and nobody new gets it

    def _grow(self, segment: SegmentState) -> bool:
        """The pages for all that it must compute before its next audio, or none of them."""
        prompt = self._prompt_of(segment)
        own = 0 if self._solving_prompt(segment) else segment.chunks_done + 1 - len(segment.pages)
        if not self._make_room(segment, own + (0 if prompt else segment.shared_chunks), prompt):
            return False
        if segment.shared is None:
            self.prompts.pop(segment.prompt, None)
            segment.shared = prompt or SharedPrompt(self.pages.take(segment.shared_chunks))
            segment.shared.users.add(segment)
            if segment.shared.pages:
                self.prompts[segment.prompt] = segment.shared
            if len(self.prompts) > self._most_prompts:
                self._drop_unused_prompt()
        segment.pages += self.pages.take(own)
        self._holders.add(segment)
        return True

    def _make_room(self, segment: SegmentState, needed: int, keep: SharedPrompt | None) -> bool:
        if needed <= self.pages.free:
            return True
        victims = {other for other in self._holders if not other.wave_in_flight and segment.outranks(other)}
        prompts = {*self.prompts.values(), *(other.shared for other in victims if other.shared)}
        within_reach = sum(len(other.pages) for other in victims)
        within_reach += sum(len(prompt.pages) for prompt in prompts if prompt is not keep and prompt.users <= victims)
        if needed > self.pages.free + within_reach:
            return False
        order = iter(sorted(victims, key=SegmentState.victim_order))
        while needed > self.pages.free:
            if not self._drop_unused_prompt(keep):
                self._counters.flow_preemptions += 1
                self.release(next(order))
        return True

    def _drop_unused_prompt(self, keep: SharedPrompt | None = None) -> bool:
        unused = [key for key, prompt in self.prompts.items() if not prompt.users and prompt is not keep]
        if unused:
            self.pages.give(self.prompts.pop(unused[0]).pages)
        return bool(unused)

    def flush(self, keep: Hashable) -> None:
        while self._drop_unused_prompt(self.prompts.get(keep)):
            pass

    def release(self, segment: SegmentState) -> None:
        """Takes its pages back. If it goes on, it recomputes them from its tokens."""
        self.pages.give(segment.pages)
        segment.solved = 0
        prompt, segment.shared = segment.shared, None
        if prompt:
            prompt.users.remove(segment)
            if not prompt.users and self.prompts.get(segment.prompt) is not prompt:
                self.pages.give(prompt.pages)
        self._holders.discard(segment)

    def reserve_ahead(self, key: Hashable, tokens: int) -> bool:
        """Pages for a prompt that nobody has asked for, if half of all stay free. It is the first to be evicted."""
        chunks = shared_chunks(tokens)
        if key in self.prompts or not chunks:
            return True
        if len(self.prompts) >= self._most_prompts or 2 * (self.pages.free - chunks) < self.pages.size:
            return False
        self.prompts = {key: SharedPrompt(self.pages.take(chunks)), **self.prompts}
        return True

    def plan_ahead(self, key: Hashable) -> list[int]:
        """The pages up to that prompt's next chunk; none once it is solved, evicted or taken up by a segment.

        Nothing else may be planned here until `finish_ahead`.
        """
        prompt = self.prompts.get(key)
        if prompt is None or prompt.users or prompt.solved == len(prompt.pages):
            return []
        return prompt.pages[: prompt.solved + 1]

    def finish_ahead(self, key: Hashable, succeeded: bool) -> None:
        if succeeded:
            self.prompts[key].solved += 1
        else:
            self.pages.give(self.prompts.pop(key).pages)

    @property
    def held(self) -> int:
        """Pages that are neither free nor in a cached prompt that nobody uses."""
        idle = sum(len(prompt.pages) for prompt in list(self.prompts.values()) if not prompt.users)
        return self.pages.size - self.pages.free - idle
