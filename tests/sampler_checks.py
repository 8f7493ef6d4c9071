"""What any RAS sampler must do. Each version's tests inherit these."""

import random

import numpy as np
import pytest
import torch

from cosyserve.sampling import ras
from cosyserve.sampling.params import HISTORY, INVALID, REDRAWN
from tests.support import sampling

PROBABILITIES = np.array([0.04, 0.3, 0.1, 0.02, 0.22, 0.1, 0.07, 0.1, 0.05])  # ids 2, 5 and 7 tie


def chi_square(seen, expected):
    """The p-value."""
    statistic = ((seen - expected) ** 2 / expected).sum()
    return float(torch.special.gammaincc(torch.tensor((len(seen) - 1) / 2), torch.tensor(statistic / 2)))


def draw(sample, device, logits, params, pasts, limit=None):
    """One token for each row of logits, with its parameters and the tokens it has generated. Also the history."""
    history = torch.full((len(pasts), HISTORY), 1)  # stale entries, which must not count
    for slot, past in enumerate(pasts):
        for position, token in enumerate(past):
            history[slot, position % HISTORY] = token
    rows = [p.draw(slot, 0, len(pasts[slot]), limit or logits.shape[1]) for slot, p in enumerate(params)]
    integers, floats = (torch.tensor(part, device=device) for part in zip(*rows, strict=True))
    history = history.to(device)
    return sample(logits.to(device), history, integers, floats).tolist(), history.cpu()


def assert_gives_the_torch_versions_tokens(sample, device, dtype, rows):
    rng = random.Random(0)
    logits = (3 * torch.randn(rows, 6761, generator=torch.Generator().manual_seed(0))).bfloat16().to(dtype)  # with ties
    choices = {
        "temperature": [0, 0.5, 1, 2],
        "top_p": [0.1, 0.8, 1],
        "top_k": [1, 25, 7000],
        "repetition_window": [0, 10],
    }
    params = [sampling(seed, **{name: rng.choice(values) for name, values in choices.items()}) for seed in range(rows)]
    pasts = [row.topk(4).indices.tolist()[: rng.randrange(5)] for row in logits]
    expected, expected_history = draw(ras.sample, "cpu", logits, params, pasts, 6561)
    tokens, history = draw(sample, device, logits, params, pasts, 6561)
    assert tokens == expected
    assert torch.equal(history, expected_history)
    assert expected != draw(ras.sample, "cpu", logits, params, [[]] * rows, 6561)[0], "some were rejected"


def exact_distribution(params, past):
    """RAS, straight from its definition."""
    p = PROBABILITIES ** (1 / params.temperature)
    p /= p.sum()
    first, mass = np.zeros_like(p), 0.0
    for token in np.argsort(-p, kind="stable")[: params.top_k]:
        if mass < params.top_p:
            first[token] = p[token]
        mass += p[token]
    result, window = np.zeros_like(p), past[len(past) - min(len(past), params.repetition_window) :]
    for token, chance in enumerate(first / first.sum()):
        if window and window.count(token) >= params.repetition_window * params.repetition_threshold:
            others = np.where(np.arange(len(p)) == token, 0, p)
            result += chance * others / others.sum()
        else:
            result[token] += chance
    return result


class SamplerChecks:
    """Subclasses give the fixtures `sampler`, which is (sample, device), and `draws`."""

    @pytest.mark.parametrize(
        ("changes", "past"),
        [
            ({"top_p": 0.7}, []),  # cuts between tied ids
            ({"top_k": 3}, [4, *[0] * 9, 1]),  # id 1 is rejected; id 4 has left the window
            ({"temperature": 1.6, "top_p": 1.0, "repetition_threshold": 0.2}, [4, 1, 4, 2, 2]),
        ],
    )
    def test_draws_follow_the_exact_distribution(self, sampler, draws, changes, past):
        logits = torch.tensor(np.log(PROBABILITIES), dtype=torch.float32).expand(draws, -1)
        tokens, _ = draw(*sampler, logits, [sampling(seed, **changes) for seed in range(draws)], [past] * draws)
        seen, exact = (
            np.bincount(np.array(tokens) % REDRAWN, minlength=len(PROBABILITIES)),
            exact_distribution(sampling(**changes), past),
        )
        possible = exact > 0
        assert not seen[~possible].any()
        assert chi_square(seen[possible], draws * exact[possible]) > 1e-3
        if past:  # the test has the power to notice a sampler that never rejects
            plain = 0.5 * (exact + exact_distribution(sampling(**changes), []))
            assert chi_square(seen[possible], draws * plain[possible] / plain[possible].sum()) < 0.05

    def test_invalid_rows_fail_alone(self, sampler):
        logits = torch.zeros(7, 12)
        logits[:, 3] = 50
        logits[1, 11], logits[2, 0], logits[3], logits[4, :10] = torch.nan, torch.inf, -torch.inf, -torch.inf
        logits[5, 5:] = -torch.inf
        tokens, history = draw(*sampler, logits, [sampling()] * 7, [[]] * 7, limit=10)
        assert tokens == [3, INVALID, INVALID, INVALID, INVALID, 3, 3]
        assert history[:, 0].tolist() == [3, 0, 0, 0, 0, 3, 3]

    def test_temperature_zero_is_argmax_with_no_rejection(self, sampler):
        logits = torch.tensor([[0.0, 2, 2, 1]] * 2)
        assert draw(*sampler, logits, [sampling(temperature=0), sampling(temperature=1e-30)], [[1] * 9] * 2)[0] == [
            1,
            1,
        ]

    def test_window_zero_never_rejects_and_a_lone_finite_id_stays(self, sampler):
        logits = torch.tensor([[0.0, 30, 0], [-torch.inf, 0, -torch.inf], [0, 30, -torch.inf]])
        params = [sampling(repetition_window=0), sampling(), sampling()]
        assert draw(*sampler, logits, params, [[1] * 5] * 3)[0] == [1, 1, 0 + REDRAWN]

    def test_the_window_is_right_after_the_ring_wraps(self, sampler):
        logits, params = (
            torch.tensor([[-torch.inf, -torch.inf, 30, 0]] * 2),
            [sampling(repetition_window=64, repetition_threshold=0.01)] * 2,
        )
        assert draw(*sampler, logits, params, [[0] * 100 + [2] + [0] * gap for gap in (63, 64)])[0] == [3 + REDRAWN, 2]

    def test_masked_ids_are_never_drawn_even_as_replacements(self, sampler):
        logits = torch.tensor([[5.0, 0, 1e4, 1e4]] * 8)
        assert draw(*sampler, logits, [sampling(seed) for seed in range(8)], [[0]] * 8, limit=2)[0] == [1 + REDRAWN] * 8
