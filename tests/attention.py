"""The attention that a loop's watched heads report, against a plain forward pass."""

from dataclasses import replace

import torch

from cosyserve.frontend.request import Request, Segment
from cosyserve.models.lm import Rotary, one_shot_input
from cosyserve.models.ops import Ops
from tests.support import error, random_ids, sampling, settle, submit


def plain_attention(lm, sequence, heads, text):
    """[heads, positions, text ids]"""
    config, scores = lm.config, []

    def attend(_, qkv, cos, sin):
        q, k, v = Rotary(cos, sin, config)(qkv).transpose(0, 1).split([config.heads, *[config.kv_heads] * 2])
        k, v = (x.repeat_interleave(config.heads // config.kv_heads, 0) for x in (k, v))
        scores.append(q @ k.mT * config.head_size**-0.5)
        return torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(0, 1).flatten(1)

    lm(torch.tensor(sequence), torch.arange(len(sequence)), attend, Ops())
    return torch.stack([scores[layer][head][:, text].softmax(-1) for layer, head in heads])


@torch.inference_mode()
def watched_error(loop, checkpoint, prompt, tokens=6):
    """Of two watched requests, which share their steps with one that isn't. Their tokens must be as without."""
    config, lm = checkpoint.config.lm, checkpoint.load_lm(torch.device("cpu"), torch.float32)
    requests = []
    for seed, heads in enumerate([(), ((config.layers - 1, config.heads - 1), (0, 0)), ((0, 1),)]):
        ids = one_shot_input(config, list(random_ids(30 + seed, seed, 256)), [7, 8])
        segment = Segment(tuple(ids), tokens, tokens, lead_ids=3)
        requests.append(Request([segment], prompt, sampling(seed), voiced=False, heads=heads))
    runs = []
    for batch in (requests, [replace(request, heads=()) for request in requests]):
        for request in batch:
            submit(loop, request).has_all_segments = False  # it has no chunk to end in
        runs.append(list(loop.segments.values()))
        settle(loop)
        loop.abort()
    assert [one.sampled for one in runs[0]] == [one.sampled for one in runs[1]]
    errors = []
    for one in runs[0][1:]:
        inputs = len(one.segment.lm_input)
        expected = plain_attention(lm, one.sequence[:-1], one.request.heads, slice(4, inputs - 3))[:, inputs - 1 :]
        errors.append(error(one.attention.weights(), expected))
    return max(errors)
