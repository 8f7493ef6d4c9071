"""What must hold for every request, once an episode is over."""

import itertools
from collections.abc import Sequence

from benchmarks.simulation.checksums import Expected, expect
from benchmarks.simulation.client import Client, levels_of
from benchmarks.simulation.engine import SimulatedEngine
from cosyserve.engine.delivery import NOTHING_TO_SAY
from cosyserve.errors import (
    CapacityError,
    EngineUnavailableError,
    GenerationError,
    InvalidRequestError,
    OverloadedError,
)
from cosyserve.models.config import SAMPLES_PER_TOKEN, TOKENS_PER_SECOND, ModelConfig
from cosyserve.take import Take

PATIENCE = 60.0  # seconds after which a request that is kept waiting is more urgent than any that comes
MOST_OVERTAKERS = 20  # of those, that may be served while it waits on, since short ones can pass it in one batch


def check_all(engine: SimulatedEngine, clients: Sequence[Client]) -> None:
    delivered = unsure = 0.0
    for number, client in enumerate(clients):
        try:
            unsure += _check(engine, client)
            _check_not_starved(client, clients)
        except AssertionError as error:
            raise AssertionError(f"request {number}, which ended with {client.outcome!r}: {error}") from error
        delivered += sum(seconds for _, seconds in client.arrivals)
        delivered += sum(take.speech.duration for take in client.takes or () if take.speech)
    assert not engine.admission.held, "a place in the queue was never given back"
    engine.worker.check_empty()
    counted = engine.counters.audio_seconds
    assert -1e-6 < counted - delivered < unsure + 1e-6, f"{delivered} s were delivered, and {counted} s counted"


def _check(engine: SimulatedEngine, client: Client) -> float:
    """The most seconds that may have been counted and not delivered, which is the audio of a rollout cut short."""
    assert client.outcome, "it never ended"
    assert not client.items_after_last, "it ended twice"
    if not (client.worker and client.active):
        assert client.outcome == "hung up" or type(client.outcome) in (OverloadedError, EngineUnavailableError)
        return 0
    request, config = client.script.request, engine.setup.config
    expected = expect(request, [*request.segments, *(client.script.later or ())], client.worker.weights, config)
    aborted = client.active in client.worker.aborted
    if isinstance(client.outcome, BaseException):
        limits, state = engine.setup.limits, client.active.state
        causes = {
            CapacityError: any(
                one.positions > limits.lm_blocks * limits.block_size or one.pages > limits.flow_pages
                for one in expected
            ),
            InvalidRequestError: client.script.text_breaks,
            EngineUnavailableError: client.worker.timed_out,
            GenerationError: aborted,
        }
        kind = type(client.outcome)
        assert causes.get(kind) or (state, kind) in engine.faults.causes, "nothing explains its error"
    whole = client.outcome in ("stop", "length")
    if request.rollout:
        if whole:
            _check_takes(client.takes or [], expected, aborted, config)
        return 0 if whole and not aborted else sum(len(one.levels) for one in expected) / TOKENS_PER_SECOND
    tokens, levels = _joined(expected, config)
    assert client.tokens == (tokens if whole else tokens[: len(client.tokens)]), "it got other tokens than its own"
    assert client.levels == (levels if whole else levels[: len(client.levels)]), "it got other audio than its own"
    cut = any(one.sampled and one.sampled[-1] < config.lm.speech_vocabulary for one in expected)
    assert not whole or client.outcome == ("length" if cut else "stop"), "its finish reason is wrong"
    return 0


def _joined(segments: list[Expected], config: ModelConfig) -> tuple[list[int], list[int]]:
    """The tokens and the sound of them all, with the pauses."""
    if not segments:
        return [], [0] * (NOTHING_TO_SAY // SAMPLES_PER_TOKEN)
    tokens, levels, is_silent = (
        segments[0].spoken.copy(),
        segments[0].levels.copy(),
        config.rules.silence_ids.__contains__,
    )
    for before, segment in itertools.pairwise(segments):
        silence = [
            *itertools.takewhile(is_silent, before.spoken[::-1]),
            *itertools.takewhile(is_silent, segment.spoken),
        ]
        pause = max(0, segment.pause - len(silence))
        tokens += [config.rules.silence_ids[0]] * pause + segment.spoken
        levels += [0] * pause + segment.levels
    return tokens, levels


def _check_takes(takes: list[Take], expected: list[Expected], aborted: bool, config: ModelConfig) -> None:
    assert len(takes) == len(expected), "it lacks takes"
    for take, own in zip(takes, expected, strict=True):
        count = len(take.tokens) if aborted and take.finish_reason == "abort" else len(own.sampled)
        assert take.tokens == own.sampled[:count], "a take has other tokens than its own"
        assert take.logprobs == own.logprobs[:count], "a take has other log-probabilities than its own"
        if not (aborted and take.finish_reason == "abort"):
            assert take.finish_reason == ("stop" if own.sampled[-1] >= config.lm.speech_vocabulary else "length")
            assert (levels_of(take.speech) if take.speech else []) == own.levels, "a take has other audio than its own"


def _check_not_starved(client: Client, clients: Sequence[Client]) -> None:
    """Once it is out of patience, few newcomers are served before it. Time spent on its own text doesn't count."""
    script = client.script
    if client.ended_at < client.came_at + PATIENCE:
        return
    since, played = client.came_at + script.upload, 0.0
    served = [*client.arrivals, (client.ended_at, 0.0)]
    if script.stall or script.request.rollout:  # what comes after their start isn't seen as it is made
        served = [(client.began_at if client.began_at >= 0 else client.ended_at, 0.0)]
    for until, seconds in served:
        if script.text_delay:  # its clock stands while it awaits text, which may be until the latest came
            since = max([since, *(made for made in client.text.made_at if made <= until)]) + script.text_delay
        if until > (late := since + played + PATIENCE):
            passed = sum(
                late < other.came_at and other.ended_at < until and other.began_at >= 0 and bool(other.arrivals)
                for other in clients
            )
            assert passed <= MOST_OVERTAKERS, f"it starved from {since:g} s to {until:g} s, as {passed} passed it"
        since, played = until, played + seconds
