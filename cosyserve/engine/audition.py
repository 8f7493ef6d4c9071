"""New weights speak a few words on a small loop of their own, while the old ones serve."""

import math
import operator
from dataclasses import replace

import numpy as np

from cosyserve.engine.assembly import new_loop
from cosyserve.engine.rollout import ActiveRollout
from cosyserve.errors import CheckpointError, InvalidAudioError, InvalidLogitsError
from cosyserve.frontend.frontend import Frontend
from cosyserve.frontend.options import Options
from cosyserve.models.config import CHUNK_TOKENS, FRAMES_PER_TOKEN
from cosyserve.models.prompt import FIRST_CHUNK_TOKENS, Prompt
from cosyserve.runner.lm_attention import BLOCK_SIZE
from cosyserve.runner.networks import Networks
from cosyserve.runner.platforms import Platform
from cosyserve.scheduler.plans import Limits
from cosyserve.scheduler.stats import Counters
from cosyserve.take import Take, Takes
from cosyserve.voices.enrol import always_wanted

TEXT = "Hello."
FULL_SCALE, MOST_CLIPPED = 0.98, 0.5  # the vocoder clamps at 0.99, which keeps even huge values finite
PROMPT_TOKENS = CHUNK_TOKENS - FIRST_CHUNK_TOKENS  # so that the flow needs one page


def audition(frontend: Frontend, networks: Networks, platform: Platform, origin: object, voiced: bool) -> None:
    """Raises CheckpointError for weights that can't speak. Finding the voice tries the networks for enrolment too."""
    try:
        take = _speak(frontend, networks, replace(platform, static=False, graph_type=None), voiced)
    except (InvalidLogitsError, InvalidAudioError) as error:
        raise CheckpointError(f"The weights in {origin} failed a trial utterance. {error}") from None
    if take.speech and np.mean(np.abs(take.speech.samples) > FULL_SCALE) > MOST_CLIPPED:
        raise CheckpointError(f"The weights in {origin} failed a trial utterance: it was a roar at full scale.")


def _speak(frontend: Frontend, networks: Networks, platform: Platform, voiced: bool) -> Take:
    options: Options = {"seed": 0, "fixed_tokens": FIRST_CHUNK_TOKENS}
    request = frontend.rollout_request(TEXT, None, options, always_wanted, math.inf, 1, voiced)
    (segment,), whole = request.segments, request.prompt
    prompt = Prompt(whole.tokens[:PROMPT_TOKENS], whole.mel[: FRAMES_PER_TOKEN * PROMPT_TOKENS], whole.speaker)
    blocks = math.ceil((len(segment.lm_input) + segment.max_tokens) / BLOCK_SIZE)
    limits = Limits(lm_slots=1, lm_blocks=blocks, block_size=BLOCK_SIZE, step_tokens=512, flow_pages=1, wave_batch=1)
    loop = new_loop(frontend.checkpoint.config, networks, platform, limits, Counters())
    loop.add(active := ActiveRollout(replace(request, prompt=prompt), lambda: None, operator.call))
    while loop.tick() or loop.in_flight:
        pass
    chunk = active.audio.get()
    assert isinstance(chunk, Takes)
    return chunk.takes[0]
