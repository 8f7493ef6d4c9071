import pytest
import torch

from cosyserve import InvalidRequestError
from cosyserve.sampling import ras
from tests.sampler_checks import SamplerChecks, draw
from tests.support import sampling


class TestTorchSampler(SamplerChecks):
    @pytest.fixture
    def sampler(self):
        return ras.sample, "cpu"

    @pytest.fixture
    def draws(self):
        return 20000


def test_a_draw_depends_on_neither_its_row_nor_the_global_generator():
    logits = torch.randn(16, 500, generator=torch.Generator().manual_seed(0))
    params, state = [sampling(seed) for seed in range(16)], torch.get_rng_state()
    forward = draw(ras.sample, "cpu", logits, params, [[]] * 16)[0]
    assert draw(ras.sample, "cpu", logits.flip(0), params[::-1], [[]] * 16)[0] == forward[::-1]
    assert torch.equal(state, torch.get_rng_state())


def test_each_seed_segment_and_position_has_its_own_keys():
    keys = {
        tuple(sampling(seed).draw(0, segment, position, 9)[0][-2:])
        for seed in (1, 11)
        for segment in (1, 11)
        for position in (1, 11)
    }
    assert len(keys) == 8


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("temperature", -1),
        ("temperature", float("nan")),
        ("top_p", 0),
        ("top_p", "0.5"),
        ("top_k", 0),
        ("top_k", 2.5),
        ("repetition_window", 65),
        ("repetition_threshold", 0),
        ("seed", True),
        ("seed", 2**70),
    ],
)
def test_a_bad_parameter_is_named(name, value):
    with pytest.raises(InvalidRequestError, match=name) as caught:
        sampling(**{name: value})
    assert caught.value.param == name
