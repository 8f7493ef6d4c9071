"""What is served, against float32 one stream at a time: the default dtype, in wide batches, on far pages."""

from dataclasses import replace

import pytest
import torch

from cosyserve.engine.assembly import load_networks
from cosyserve.options import EngineOptions
from cosyserve.runner.flow import FlowRow, FlowRunner
from cosyserve.runner.flow_pages import FlowPages
from cosyserve.runner.graphs import worst_row_error
from cosyserve.runner.lane import Lane
from cosyserve.runner.lm import LmRow, LmRunner
from cosyserve.runner.vocoder import VocoderRow
from tests.crowd import voice
from tests.support import random_ids

pytestmark = pytest.mark.gpu


@pytest.fixture(scope="module")
def sides(gpu, full):
    """The served platform and the exact one, each with its networks."""
    platforms = gpu(), gpu("float32", eager=True)
    found = [
        (platform, load_networks(full, platform, EngineOptions(vocoder_backend="torch"))) for platform in platforms
    ]
    platforms[0].wait()
    return found


@pytest.fixture(scope="module")
def roomy(sides):
    """A small GPU, like a rehearsal, gets fewer and shorter streams."""
    return sides[0][0].is_gpu and sides[0][0].free_memory() > 20e9


def test_the_lm_in_a_batch(sides, roomy, noted):
    sequences = [random_ids(5 + 37 * index % 250, index) for index in range(61 if roomy else 5)]
    blocks = [range(8 * index, 8 * index + 8)[::-1] for index in range(len(sequences))]

    def logits(platform, networks, batch):
        """After each sequence but for its last id, and then after that."""
        runner, found = LmRunner(networks.lm, platform, 96, 8 * len(sequences), 512), []
        with Lane(platform).active():
            for ids, own in zip(sequences, blocks, strict=True):
                found.append(runner.run([LmRow(ids[:-1], 0, own, None)])[1][:1].cpu().clone())
            rows = [LmRow(ids[-1:], len(ids) - 1, own, None) for ids, own in zip(sequences, blocks, strict=True)]
            for group in [rows] if batch else [[row] for row in rows]:
                found.append(runner.run(group)[1][: len(group)].cpu().clone())
        return torch.cat(found)

    with torch.inference_mode():
        errors = noted({"logits": worst_row_error(logits(*sides[0], True), logits(*sides[1], False))})
    assert errors["logits"] < 3e-2


@pytest.fixture(scope="module")
def streams(full, roomy):
    """Of unequal lengths, and one of 500 tokens after its prompt."""
    lengths = [500 if roomy else 70, *(3 + 13 * index % 40 for index in range(29 if roomy else 4))]
    return [FlowRow(voice(full, 85 if i == 0 else i % 30, i), random_ids(n, i)) for i, n in enumerate(lengths)]


def chunks_of(stream):
    return -(-stream.length // 25)


def solve(runner, streams, first_page):
    """Each stream's mel. They end together, so the last batch holds them all, at different places."""
    mels, pages, longest = [[] for _ in streams], [[] for _ in streams], max(map(chunks_of, streams))
    for turn in range(longest):
        rows = {}
        for index, stream in enumerate(streams):
            if turn >= longest - chunks_of(stream):
                pages[index].append(first_page + sum(map(len, pages)))
                rows[index] = replace(stream, chunk=len(pages[index]) - 1, pages=list(pages[index]))
        for (index, row), mel in zip(rows.items(), runner.run(list(rows.values()))[0].cpu(), strict=False):
            mels[index].append(mel[: row.frames].clone())
    return [torch.cat(parts)[None] for parts in mels]


@pytest.fixture(scope="module")
def exact_mels(sides, streams):
    platform, networks = sides[1]
    with Lane(platform).active():
        runner = FlowRunner(networks.solver, platform, chunks_of(streams[0]), 1)
        return [solve(runner, [stream], 0)[0] for stream in streams]


@pytest.mark.parametrize("int8", [False, True], ids=["16-bit pages", "8-bit pages"])
def test_the_flow_in_a_batch_on_pages_past_two_to_the_31(sides, full, streams, exact_mels, noted, int8):
    platform, networks = sides[0]
    platform.release_memory()
    first_page = 2**31 // FlowPages(full.config.flow, 1, platform.dtype, "meta", int8).keys_values.numel() + 1
    with Lane(platform).active():
        runner = FlowRunner(networks.solver, platform, first_page + sum(map(chunks_of, streams)), 32, int8=int8)
        errors = list(map(worst_row_error, solve(runner, streams, first_page), exact_mels))
    noted({"mel": max(errors), "mel of the longest": errors[0]})
    assert all(error < 1e-2 for error in errors)


def test_the_vocoder_in_a_batch(sides, roomy, noted):
    count = 32 if roomy else 3
    mel = 2 * torch.randn(2, count, 50, 80, generator=torch.Generator().manual_seed(0)) - 5

    def sound(platform, networks, which):
        """Two chunks: a first of any length, and a steady or a last one."""
        runner = networks.vocoder.with_new_graphs(platform)
        states, parts = [runner.start] * len(which), []
        with Lane(platform).active():
            for turn in range(2):
                skips = [0 if turn else index for index in which]
                lasts = [turn == 1 and index % 3 == 0 for index in which]
                rows = [
                    VocoderRow(s, skip, 50 - skip, last) for s, skip, last in zip(states, skips, lasts, strict=True)
                ]
                result = runner.run(rows, mel[turn, which].to(platform.device))
                parts.append([out[row.samples].clone() for out, row in zip(result.samples.cpu(), rows, strict=True)])
                states = result.states
        return [torch.cat(pieces)[None] for pieces in zip(*parts, strict=True)]

    exact = [sound(*sides[1], [index])[0] for index in range(count)]
    errors = list(map(worst_row_error, sound(*sides[0], list(range(count))), exact))
    noted({"samples": max(errors)})
    assert all(error < 1e-2 for error in errors)
