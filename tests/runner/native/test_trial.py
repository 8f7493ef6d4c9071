"""The comparison with float32, and its cached verdict."""

import logging
import shutil
from functools import partial

import pytest
import torch
from torch import nn

from cosyserve import Engine
from cosyserve.assets import ASSETS
from cosyserve.runner.kernels.native.layers import Bits
from cosyserve.runner.kernels.native.trial import Trial, distance
from tests.support import record_calls


@pytest.fixture
def chain(native):
    """Four layers. The third's output is a small difference of large sums, which rounding hurts."""
    with torch.random.fork_rng():
        torch.manual_seed(0)
        network, x = nn.Sequential(*(nn.Linear(128, 128) for _ in range(4))).requires_grad_(False), torch.randn(32, 128)
    network[1].bias.fill_(20)
    network[2].weight.sub_(network[2].weight.mean(1, keepdim=True))
    weights = {name: layer.weight for name, layer in network.named_children()}
    exact, trial = network(x), Trial(network, dict.fromkeys(weights, Bits.W8_X8), weights.__getitem__, native.native)
    return trial, partial(network, x), exact


def test_the_layer_that_is_too_far_off_gets_more_bits(chain):
    trial, probe, exact = chain
    assert torch.equal(trial.plain(probe), exact)
    verdict = trial.fit(probe, exact, 0.05)
    assert verdict.bits == {"0": Bits.W8_X8, "1": Bits.W8_X8, "2": Bits.W16_X16, "3": Bits.W8_X8}
    assert verdict.error == distance(probe(), exact) < 0.05


def test_no_layer_gets_more_than_it_needs_and_a_hopeless_limit_ends(chain):
    trial, probe, exact = chain
    trial.plain(probe)
    assert set(trial.fit(probe, exact, 10).bits.values()) == {Bits.W8_X8}
    verdict = trial.fit(probe, exact, 1e-9)
    assert set(verdict.bits.values()) == {Bits.W16_X16} and verdict.error > verdict.limit


@pytest.fixture
def start(native, tmp_path, monkeypatch):
    """Starts an engine on a copy of the starter, and gives how many trials that took, and its weights' checksum."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    folder, trials = shutil.copytree(ASSETS / "starter", tmp_path / "model"), record_calls(monkeypatch, Trial, "fit")

    def start(**options):
        trials.clear()
        with Engine(folder, device="cpu", **options) as engine:
            return len(trials), engine.check_weights("checksum")["checksum"]

    return start


def test_a_verdict_is_kept_with_its_bits_until_the_weights_change(start, tmp_path, monkeypatch):
    least = start(dtype="int8")
    monkeypatch.setattr("cosyserve.runner.native_loader.LM_LIMIT", 1)
    tried, again = start(), start()
    assert (least[0], tried[0], again[0]) == (0, 2, 0)
    assert tried[1] == again[1] != least[1]
    file = tmp_path / "model" / "flow.pt"
    torch.save({name: 1.01 * tensor for name, tensor in torch.load(file).items()}, file)
    assert [start()[0], start()[0]] == [1, 0]


@pytest.mark.parametrize(
    "damage",
    [
        lambda text: text[:50],
        lambda _: "[]",
        lambda text: text.replace("W8_X", "W4_X"),
        lambda text: text.replace('"error": ', '"error": "", "x": '),
    ],
    ids=["cut off", "a list", "other bits", "no number"],
)
def test_a_damaged_verdict_is_made_again(start, tmp_path, damage):
    _, checksum = start()
    for file in (tmp_path / "cache" / "cosyserve" / "trials").iterdir():
        file.write_text(damage(file.read_text()))
    assert [start(), start()] == [(2, checksum), (0, checksum)]


def test_it_starts_with_a_warning_where_nothing_can_be_cached(start, tmp_path, caplog):
    (tmp_path / "cache").write_text("a file in the folder's place")
    assert start()[0] == 2
    assert "can't be cached" in caplog.text


def test_a_missed_limit_is_a_warning_at_every_start(start, monkeypatch, caplog):
    monkeypatch.setattr("cosyserve.runner.native_loader.MEL_LIMIT", 1e-9)
    start(), start()
    warnings = [record.message for record in caplog.records if record.levelno == logging.WARNING]
    assert len(warnings) == 2 and all("The flow is" in one and "--dtype float32" in one for one in warnings)
