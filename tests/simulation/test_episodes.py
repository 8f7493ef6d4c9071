"""A few thousand requests under faults, and that the simulator would notice if something were wrong."""

import functools
import json
import os
import subprocess
import sys
from collections import Counter

import pytest

from benchmarks.simulation.episode import SIEGE_EVERY, Episode, EpisodeError
from benchmarks.simulation.mix import KINDS
from cosyserve.engine.loop import Loop
from cosyserve.scheduler.lm import LmPlanner
from cosyserve.scheduler.prefixes import KeptPrefixes
from cosyserve.scheduler.scheduler import Scheduler
from cosyserve.scheduler.wave import WavePlanner
from tests.support import ROOT, record_calls

EPISODES = 30


def run_all():
    return sum((Episode(seed).run() for seed in range(EPISODES)), Counter())


def test_thousands_of_requests_of_every_kind_end_well_under_every_fault():
    counts = run_all()
    assert counts["requests"] >= 5000
    errors = (
        "Capacity",
        "EngineUnavailable",
        "Generation",
        "InvalidAudio",
        "InvalidLogits",
        "InvalidRequest",
        "Overloaded",
    )
    wanted = [
        *(f"kind: {kind}" for kind in KINDS),
        *(f"ended: {outcome}" for outcome in ("stop", "length", "hung up", *(f"{name}Error" for name in errors))),
        *(f"operator: {action}" for action in ("flush", "abort", "prompt ahead", "enrolment", "release", "update")),
        *("NaNs", "failed steps", "late results", "LM preemptions", "flow preemptions", "pauses for a reader"),
    ]
    assert [name for name in wanted if counts[name] < 5] == []


def stale_pages(monkeypatch):
    """A segment that loses its pages goes on as if its new ones were solved."""
    release = WavePlanner.release

    def forgetful(self, segment):
        solved = segment.solved
        release(self, segment)
        segment.solved = solved

    monkeypatch.setattr(WavePlanner, "release", forgetful)


def stale_history(monkeypatch):
    """A segment that gets another slot samples from what the slot's last owner said."""
    allocate = LmPlanner.allocate

    def forgetful(self, segment):
        had = segment.has_history
        allocated = allocate(self, segment)
        segment.has_history = had
        return allocated

    monkeypatch.setattr(LmPlanner, "allocate", forgetful)


def unsound_prefix(monkeypatch):
    """A prefix is kept though the step that saved it failed, or met a NaN."""
    settle = KeptPrefixes.settle
    monkeypatch.setattr(KeptPrefixes, "settle", lambda self, prefix, sound: settle(self, prefix, True))


def leak(monkeypatch):
    """A request that is closed with a chunk in flight never gives its pages back."""
    finish_wave = Scheduler.finish_wave

    def leaky(self, work, seconds):
        if work.segment.request.segments:
            finish_wave(self, work, seconds)
        else:
            self.wave.finish(work, seconds is not None)

    monkeypatch.setattr(Scheduler, "finish_wave", leaky)


def newest_first(monkeypatch):
    """Slack rises with waiting."""
    monkeypatch.setattr(Scheduler, "slack", staticmethod(lambda request, now: now - request.served_at))


def silent_failure(monkeypatch):
    """A request that fails is closed, and its reader isn't told."""
    close = Loop.close
    monkeypatch.setattr(Loop, "close", lambda self, request, last=None: close(self, request))


@pytest.mark.parametrize(
    ("plant", "complaint"),
    [
        (stale_pages, "other audio than its own"),
        (stale_history, "other tokens than its own"),
        (unsound_prefix, "other tokens than its own|nothing explains its error"),
        (leak, "no request holds|idles while a request has work"),
        (newest_first, "starved"),
        (silent_failure, "never ended"),
    ],
)
def test_a_planted_bug_is_caught_and_its_seed_fails_again_in_the_same_way(monkeypatch, plant, complaint):
    plant(monkeypatch)
    with pytest.raises(EpisodeError, match=complaint) as first:
        run_all()
    with pytest.raises(EpisodeError) as again:
        Episode(int(str(first.value).rpartition("--replay ")[2])).run()
    assert str(again.value) == str(first.value)


@pytest.mark.parametrize(
    "is_starved",
    [
        lambda request: not request.live and not request.rollout,
        lambda request: request.rollout,
        lambda request: request.shaper.speed != 1,
        lambda request: request.producer and not request.segments,
    ],
    ids=["whole files", "rollouts", "other speeds", "streamed text"],
)
def test_it_is_noticed_if_one_kind_of_request_starves(monkeypatch, is_starved):
    added, slack = record_calls(monkeypatch, Loop, "add", lambda _, active: active), Scheduler.slack
    starved = functools.cache(lambda state: any(one.state is state and is_starved(one.request) for one in added))
    monkeypatch.setattr(Scheduler, "slack", staticmethod(lambda state, now: slack(state, now) + 1e9 * starved(state)))
    with pytest.raises(EpisodeError, match="starved"):
        for seed in range(0, EPISODES, SIEGE_EVERY):
            Episode(seed).run()


def history(seeds):
    episodes = [Episode(seed) for seed in seeds]
    for episode in episodes:
        episode.run()
    return [repr((c.outcome, c.began_at, c.arrivals, c.levels)) for episode in episodes for c in episode.clients]


def test_seeds_replay_exactly_in_another_process():
    program = f"import json, {__name__} as test; print(json.dumps(test.history(range(4))))"
    env = {**os.environ, "PYTHONHASHSEED": "12345"}
    theirs = subprocess.run([sys.executable, "-c", program], cwd=ROOT, env=env, capture_output=True, check=True)
    assert json.loads(theirs.stdout) == history(range(4))


def test_the_command_runs_as_many_requests_as_it_is_asked_for():
    command = [sys.executable, "-m", "benchmarks.simulation", "--requests=300", "--processes=1"]
    counts = json.loads(subprocess.run(command, cwd=ROOT, capture_output=True, check=True).stdout)
    assert (counts["requests"], counts["episodes"]) == (400, 2)
