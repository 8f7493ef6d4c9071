"""The LM's side of scheduling: batch slots, cache blocks, and the next step."""

from cosyserve.scheduler.plans import Limits, LmPlan, LmWork, Overflow
from cosyserve.scheduler.pool import Pool
from cosyserve.scheduler.prefixes import KeptPrefixes
from cosyserve.scheduler.states import READY, RUNNING, WAITING, SegmentState
from cosyserve.scheduler.stats import Counters


class LmPlanner:
    def __init__(self, limits: Limits, counters: Counters) -> None:
        self._limits, self._counters = limits, counters
        self.slots = Pool(limits.lm_slots)
        self.blocks = Pool(limits.lm_blocks)
        self.prefixes = KeptPrefixes(self.blocks, limits.block_size)
        self._holders: set[SegmentState] = set()

    @property
    def held(self) -> int:
        """Blocks that are neither free nor a kept prefix's."""
        return self.blocks.size - self.blocks.free - self.prefixes.blocks

    def _blocks_for(self, segment: SegmentState) -> int:
        return -(-(segment.inputs + segment.planned) // self._limits.block_size)

    def too_long(self, segment: SegmentState) -> bool:
        return self._blocks_for(segment) > self.blocks.size

    def allocate(self, segment: SegmentState) -> bool:
        """Gives a waiting segment a slot and blocks for all that it has so far, if they can be had."""
        if not self._grow(segment, slots=1):
            return False
        (segment.slot,) = self.slots.take(1)
        segment.has_history = False
        return True

    def _grow(self, segment: SegmentState, slots: int = 0) -> bool:
        blocks = self._blocks_for(segment) - len(segment.blocks)
        if blocks > self.blocks.free or slots > self.slots.free:
            idle = [other for other in self._holders if not other.lm_steps and segment.outranks(other)]
            if blocks > self.blocks.free + self.prefixes.blocks + sum(len(other.blocks) for other in idle):
                return False
            if slots > self.slots.free + sum(other.slot is not None for other in idle):
                return False
            self.prefixes.make_room(blocks)
            for victim in sorted(idle, key=SegmentState.victim_order):
                if blocks > self.blocks.free or (slots > self.slots.free and victim.slot is not None):
                    if victim.status is READY:
                        victim.move(WAITING)
                    self._counters.lm_preemptions += 1
                    self.release(victim)
        segment.blocks += self.blocks.take(blocks)
        self._holders.add(segment)
        return True

    def release_slot(self, segment: SegmentState) -> None:
        if segment.slot is not None:
            self.slots.give([segment.slot])
            segment.slot = None

    def release(self, segment: SegmentState) -> None:
        self.release_slot(segment)
        self.blocks.give(segment.blocks)
        segment.cached = 0
        self._holders.discard(segment)

    @staticmethod
    def can_run(segment: SegmentState) -> bool:
        """A running segment can: its next input is the token in flight, which the device already has."""
        return (segment.status is RUNNING or segment.status is READY) and segment.planned < segment.max_tokens

    def plan(self, segments: list[SegmentState], now: float) -> LmPlan | Overflow | None:
        """One step for these segments, which are in order of urgency."""
        runnable, size = list(filter(self.can_run, segments)), self._limits.block_size
        short = [segment for segment in runnable if segment.inputs + segment.planned > size * len(segment.blocks)]
        for segment in sorted(short, key=lambda segment: segment.rank):
            if self.too_long(segment):
                if not segment.lm_steps:
                    return Overflow(segment, "LM")
                runnable.remove(segment)  # the token in flight may be its last
            elif segment.status is not WAITING and not self._grow(segment):
                # The younger ones sit out, so that their steps end and they can be preempted.
                runnable = [other for other in runnable if other.rank < segment.rank]
                break
        runnable = [segment for segment in runnable if segment.status is not WAITING]  # an elder has just preempted it
        work = []
        spare = self._limits.step_tokens - len(runnable)  # each gets a position; long inputs share the rest
        for segment in runnable:
            work.append(item := self._start(segment, 1 + spare))
            spare -= item.count - 1
        return LmPlan(work, now) if work else None

    def _start(self, segment: SegmentState, most: int) -> LmWork:
        work = LmWork(segment, segment.cached, most, None, False)
        if not work.start and segment.prefix:
            work.copies = self.prefixes.restore(segment.prefix, segment.blocks)
            work.start = len(segment.prefix) if work.copies else 0
            segment.owes_prefix = not work.copies
        pending = segment.inputs + segment.planned - work.start
        if pending <= most:
            work.count, work.position, work.needs_history = pending, segment.planned, not segment.has_history
            segment.has_history = True
            segment.planned += 1
            if segment.owes_prefix and work.start >= len(segment.prefix):
                work.copies = self.prefixes.save(segment.prefix, segment.blocks)
                work.saves, segment.owes_prefix = bool(work.copies), False
        segment.cached = work.start + work.count
        segment.lm_steps += 1
        if segment.status is READY:
            segment.move(RUNNING)
        return work
