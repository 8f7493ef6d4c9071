"""The parts of the starter's recipe that need none of its tools."""

import json
import random

import pytest
import torch
from torch import nn

from cosyserve.frontend.layout import Interleaver, Layout
from cosyserve.models.checkpoint import open_checkpoint
from recipes.starter import lessons
from recipes.starter.language import IDS_PER_UNIT, Language, Word
from recipes.starter.sizes import starter_config
from recipes.starter.training import SAVE_EVERY, Run, Training


def test_the_package_has_the_recipes_settings():
    assert open_checkpoint("starter").config == starter_config()


def trained(folder, killed_at=None):
    """The weights, and how many steps this call took."""
    torch.manual_seed(0)
    network = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 1))
    run = Run(folder, 2 * SAVE_EVERY, torch.device("cpu"))
    training, steps = Training(run, "toy", network, lambda name: name[0] == "0", 0.01, 0.01), 0
    for _ in training:
        if steps == killed_at:
            break
        x = torch.randn(random.randint(2, 9), 4)
        training.step((network(x) - x[:, :1]).square().mean())
        steps += 1
    return network.state_dict(), steps


def test_a_killed_training_goes_on_to_the_same_weights(tmp_path_factory):
    (whole, _), folder = trained(tmp_path_factory.mktemp("whole")), tmp_path_factory.mktemp("killed")
    partial, _ = trained(folder, SAVE_EVERY + 7)
    resumed, steps = trained(folder)
    assert steps == SAVE_EVERY
    torch.testing.assert_close(resumed, whole, rtol=0, atol=0)
    assert not torch.equal(partial["0.weight"], whole["0.weight"])


@pytest.mark.parametrize("length", [3, 19, 60])
def test_a_streamed_lesson_is_the_products_layout_and_no_word_comes_before_its_text(tmp_path, monkeypatch, length):
    stored = {"lexicon": {"a": [[5, 2]], "b" * length: [[6, 3]]}, "sentences": [], "weights": [1, 1]}
    (tmp_path / "lexicon.json").write_text(json.dumps(stored))
    config, text = starter_config(), list(f"a {'b' * length}.".encode())
    monkeypatch.setattr(lessons, "spell", lambda *_: (text, [(0, 1), (2, length)]))
    made = lessons.lesson(Language(tmp_path), config.lm, [[Word("a"), Word("b" * length, ".")]], True, random.Random())
    fed = [row[0] for row in made.rows]
    speech, interleaver = [i for i in fed if i < config.lm.sos], Interleaver(Layout(config, ()), 0, 0)
    expected, said = [], 0
    for group in interleaver.write(text):
        expected += [*group.lm_input, *speech[said : group.max_tokens]]
        said = group.max_tokens
    assert fed == [*expected, *interleaver.close("").lm_input, *speech[said:]]
    assert [row[1] for row in made.rows if row[1] != lessons.IGNORED] == [*speech, config.lm.sos + 1]
    assert [i // IDS_PER_UNIT for i in fed].index(6) > fed.index(config.lm.task)
