"""What several test files share."""

import itertools
import operator
import os
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from cosyserve.engine.assembly import assemble_loop, choose_limits, load_networks
from cosyserve.engine.delivery import ActiveRequest
from cosyserve.frontend.request import Request, Segment
from cosyserve.options import EngineOptions
from cosyserve.runner.lane import Pending
from cosyserve.runner.platforms import Platform
from cosyserve.sampling.params import SamplingParams
from cosyserve.scheduler.plans import Limits
from cosyserve.scheduler.stats import Counters
from cosyserve.speech import join

ROOT = Path(__file__).parent.parent
DATA = ROOT / "tests" / "data"
SMALL = DATA / "reference"
CPU = Platform("cpu", torch.device("cpu"), torch.float32)
ROOMY = Limits(lm_slots=8, lm_blocks=128, block_size=32, step_tokens=256, flow_pages=96, wave_batch=8)
SYSTEM = "You are a helpful assistant."
SENTENCES = (DATA / "sentences.txt").read_text().splitlines()
LONG = " ".join(SENTENCES * 2)[:3000]


def reference_folder():
    return Path(os.environ.get("COSYSERVE_REFERENCE") or SMALL)


def error(ours, expected):
    """‖ours - expected‖ / ‖expected‖, of equal shapes."""
    ours, expected = (torch.as_tensor(x).cpu().double() for x in (ours, expected))
    assert ours.shape == expected.shape
    return float((ours - expected).norm() / expected.norm())


def sampling(seed=0, **changes):
    return replace(SamplingParams(seed, 1.0, 0.8, 25, 10, 0.1), **changes)


def random_ids(count, seed, below=6561):
    return tuple(np.random.RandomState(seed).randint(below, size=count).tolist())


def generating(prompt, tokens, seed=0, inputs=20, **options):
    """A request that generates exactly `tokens` tokens."""
    return Request([Segment(random_ids(inputs, seed), tokens, tokens)], prompt, sampling(seed), **options)


def supplying(prompt, tokens, **options):
    return Request([Segment(tokens=tuple(tokens))], prompt, sampling(), **options)


def build_loop(checkpoint, platform, options=None, limits=None):
    """A loop with no thread, for the test to turn."""
    options = options or EngineOptions()
    networks = load_networks(checkpoint, platform, options)
    limits = limits or choose_limits(networks, platform, options.cache_gb)
    return assemble_loop(checkpoint.config, networks, platform, limits, Counters())


def loop_of(engine):
    return engine.lifecycle.worker.loop


def all_returned(scheduler):
    """No request is open, and every slot, block and page is back."""
    return not scheduler._requests and not any(held for held, _ in scheduler.cache_use().values())


def is_idle(loop):
    """Nothing is left of any request."""
    return not (loop.requests or loop.segments or loop.in_flight) and all_returned(loop.scheduler)


def is_paused(loop):
    """It has requests, and each waits for its reader."""
    states = list(loop.requests)
    return bool(states) and all(state.paused for state in states)


def submit(loop, request):
    loop.add(active := ActiveRequest(request, lambda: None, operator.call))
    return active


def settle(loop):
    """Runs the loop on this thread until it has nothing to do."""
    while loop.tick() or loop.in_flight:
        pass


def chunks_of(active):
    """Everything in a submitted request's queue, to its end. Raises its error."""
    chunks = []
    while not chunks or chunks[-1].finish_reason is None:
        assert active.audio._items, "the request has neither ended nor failed"
        chunks.append(active.audio.get())
    return chunks


def run(loop, *requests):
    submitted = [submit(loop, request) for request in requests]
    settle(loop)
    assert is_idle(loop)
    return [join(chunks_of(active)) for active in submitted]


def record_calls(monkeypatch, owner, name, note=lambda *args: args):
    """A list that gains `note(*args)` at each call of owner.name."""
    calls, original = [], getattr(owner, name)

    def recording(*args, **kwargs):
        calls.append(note(*args))
        return original(*args, **kwargs)

    monkeypatch.setattr(owner, name, recording)
    return calls


def spoil(monkeypatch, module, change):
    """Lets `change(output, call number)` alter a module's output in place."""
    original, calls = module.forward, iter(range(10**9))

    def forward(*args):
        output = original(*args)
        change(output, next(calls))
        return output

    monkeypatch.setattr(module, "forward", forward)


def delay_results(monkeypatch, polls):
    """As on a GPU, a step's result is ready only at every so many looks."""
    looks = itertools.count()
    monkeypatch.setattr(Pending, "ready", lambda _: next(looks) % polls == 0)


def wait_until(condition):
    """The limit only turns a hang into a failure."""
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.005)
