"""Takes with their log-probabilities, and tokens turned into sound."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from transformers import Qwen2Config, Qwen2Model

from cosyserve import Engine, GenerationError, InvalidRequestError
from cosyserve.models.tensor_files import read_tensors
from tests.support import LONG, error, is_idle, loop_of, record_calls, wait_until

TEXT = "Your table will be ready in a few minutes."
HOT = {"seed": 5, "temperature": 3}  # the starter is so sure that its takes are otherwise alike


def plain_logprobs(checkpoint, tensors, take):
    """As a trainer would compute them: one pass of transformers' Qwen2 over the checkpoint's own tensors."""
    lm, stem = checkpoint.config.lm, "llm.model.model."
    sizes = {"hidden_size": lm.width, "intermediate_size": lm.hidden, "num_hidden_layers": lm.layers}
    heads = {"num_attention_heads": lm.heads, "num_key_value_heads": lm.kv_heads, "rms_norm_eps": lm.norm_eps}
    rope = {"rope_type": "default", "rope_theta": lm.rope_base}
    qwen = Qwen2Model(Qwen2Config(vocab_size=lm.text_vocabulary, rope_parameters=rope, **sizes, **heads)).eval()
    qwen.load_state_dict({name.removeprefix(stem): tensors[name] for name in tensors if name.startswith(stem)})
    speech = tensors["speech_embedding.weight"].float()
    with torch.no_grad():
        text = qwen.embed_tokens(torch.tensor(take.text_ids))
        inputs = torch.cat([speech[[lm.sos]], text, speech[[lm.task, *take.prompt_tokens, *take.tokens[:-1]]]])
        hidden = qwen(inputs_embeds=inputs[None]).last_hidden_state[0, -len(take.tokens) :]
    logits = hidden @ tensors["llm_decoder.weight"].float().T
    return logits.log_softmax(1)[range(len(take.tokens)), take.tokens].numpy()


@pytest.mark.parametrize(
    "options", [{"temperature": 3}, {"temperature": 1.7, "top_p": 1, "repetition_window": 64, "audio": False}]
)
def test_logprobs_are_those_of_a_plain_forward_pass(engine, options):
    checkpoint = engine.frontend.checkpoint
    takes = engine.rollout(TEXT, "john", n=10, seed=3, **options)
    assert len({tuple(take.tokens) for take in takes}) > 1
    for take in takes:
        expected = plain_logprobs(checkpoint, read_tensors(checkpoint.folder / "llm.pt"), take)
        assert np.abs(expected - take.logprobs).max() < 1e-4
        assert (take.tokens[-1] >= checkpoint.config.lm.speech_vocabulary) == (take.finish_reason == "stop")
        assert (take.speech is None) == ("audio" in options)
    wait_until(lambda: is_idle(loop_of(engine)))


def test_logprobs_with_a_prompt_in_the_lm(small_engine, small):
    takes = small_engine.rollout("Hi there.", n=3, audio=False, seed=0, fixed_tokens=40)
    for take in takes:
        assert (len(take.prompt_tokens), len(take.tokens), take.finish_reason) == (87, 40, "length")
        assert np.abs(plain_logprobs(small, small.open_lm()._tensors, take) - take.logprobs).max() < 1e-4


def test_the_native_kernels_give_logprobs_too(engine):
    checkpoint = engine.frontend.checkpoint
    with Engine(device="cpu") as native:
        takes = native.rollout(TEXT, n=2, audio=False, seed=0, temperature=2)
    for take in takes:
        assert error(take.logprobs, plain_logprobs(checkpoint, read_tensors(checkpoint.folder / "llm.pt"), take)) < 0.05


def test_takes_compute_their_input_once_are_batched_and_skip_the_flow(engine, monkeypatch):
    engine.flush_cache()
    steps = record_calls(monkeypatch, loop_of(engine).lm, "submit", lambda rows: [len(row.ids) for row in rows])
    waves = record_calls(monkeypatch, loop_of(engine).wave, "submit")
    takes = engine.rollout(TEXT, n=12, audio=False, seed=0)
    inputs = 2 + len(takes[0].text_ids) + len(takes[0].prompt_tokens)
    assert [size for step in steps for size in step if size > 1] == [inputs]
    assert max(map(len, steps)) == 8
    assert not waves


def test_a_takes_tokens_depend_only_on_the_seed_and_its_number(engine):
    few, many = engine.rollout(TEXT, n=2, **HOT), engine.rollout(TEXT, n=5, audio=False, **HOT)
    assert [take.tokens for take in few] == [take.tokens for take in many[:2]]
    assert few[0].speech.tokens == engine.speak(TEXT, **HOT).tokens != few[1].speech.tokens


@pytest.mark.parametrize("sound", [{}, {"sample_rate": 16000, "speed": 1.5}])
def test_a_takes_tokens_render_as_its_audio(engine, sound):
    for take in engine.rollout("Wait. Then go.\n\nNow stop.", "john", n=3, seed=1, **sound):
        rendered = engine.render(torch.tensor(take.tokens), "john", **sound)
        assert (rendered.tokens, rendered.sample_rate) == (take.speech.tokens, take.speech.sample_rate)
        assert error(rendered.samples, take.speech.samples) < 1e-3


def test_a_long_silence_is_shortened_as_the_lms_own_is(engine):
    rules = engine.frontend.checkpoint.config.rules
    quiet, loud = rules.silence_ids[0], max(rules.silence_ids) + 1
    assert engine.render([loud, *[quiet] * 60, loud]).tokens == [loud, *[quiet] * rules.max_silence, loud]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        *(({"n": n}, "from 1 to 64") for n in (0, 65, 2.0, True, "2")),
        ({"audio": "no"}, "true or false"),
        ({"text": "..."}, "no words"),
        ({"text": LONG}, "one segment"),
        ({"text": LONG * 2}, "limit is 4,096"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_rollout_is_refused(engine, arguments, cause):
    with pytest.raises(InvalidRequestError, match=cause):
        engine.rollout(**{"text": TEXT} | arguments)


@pytest.mark.parametrize(
    "tokens",
    [[], [-1], [10**30], [1.0], [True], [[1]], "12", None, [1] * 100_000, torch.tensor(3), {4: 5}, {4}],
    ids=lambda tokens: str(tokens)[:12],
)
def test_bad_tokens_are_refused(engine, tokens):
    with pytest.raises(InvalidRequestError, match="tokens"):
        engine.render(tokens)


def test_an_abort_gives_the_takes_so_far_and_fails_the_rest(engine):
    loop, before = loop_of(engine), engine.stats()[0].counters.tokens
    with ThreadPoolExecutor(2) as pool:
        rolling = pool.submit(engine.rollout, TEXT, n=64, audio=False, fixed_tokens=900)
        wait_until(lambda: engine.stats()[0].counters.tokens > before + 20)
        speaking = pool.submit(engine.speak, LONG)
        wait_until(lambda: len(loop.requests) == 2)
        engine.abort_requests()
        with pytest.raises(GenerationError, match="aborted"):
            speaking.result()
        takes = rolling.result()
    assert (len(takes), takes[-1].finish_reason, takes[-1].tokens) == (64, "abort", [])
    assert len(takes[0].tokens) == len(takes[0].logprobs) > 0
    wait_until(lambda: is_idle(loop))


def test_a_take_whose_audio_cant_fit_the_cache_is_refused_at_once():
    with Engine(device="cpu", dtype="float32", cache_gb=0.012) as engine:
        with pytest.raises(InvalidRequestError, match="one segment"):
            engine.rollout(LONG[:126])
        assert engine.rollout(LONG[:126], audio=False)[0].tokens
