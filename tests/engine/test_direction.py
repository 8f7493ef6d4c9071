"""Direction as it is heard: pauses, voices, rates and volumes; and what a notebook does with speeches and voices."""

import asyncio
import json
from urllib.parse import quote

import httpx
import numpy as np
import pytest
import torch

from cosyserve import InvalidRequestError, VoiceNotFoundError
from cosyserve.audio.decode import decode
from cosyserve.cli.main import main
from cosyserve.frontend.frontend import Frontend
from cosyserve.frontend.options import clip_bytes
from cosyserve.speech import join
from cosyserve.voices.voice import Voice
from tests.serving import CLIP, websocket


@pytest.fixture(scope="module")
def yes(engine):
    return engine.speak("Yes.", seed=1)


def silent_tokens(engine, tokens):
    silence = engine.frontend.checkpoint.config.rules.silence_ids
    return next(count for count, token in enumerate(tokens) if token not in silence)


@pytest.mark.parametrize(("speed", "rate"), [(1, 24000), (0.5, 8000), (2, 44100)])
def test_a_pause_has_its_length_at_any_speed_and_rate(engine, yes, speed, rate):
    speech = engine.speak('[pause:1.5s]Yes.<break time="2s"/>[pause:250ms]', seed=1, speed=speed, sample_rate=rate)
    lead, tail = (silent_tokens(engine, tokens) / 25 / speed for tokens in (yes.tokens, yes.tokens[::-1]))
    (segment,) = speech.segments
    assert (segment.start, speech.duration - segment.end) == pytest.approx((1.5 - lead, 2.25 - tail), abs=0.001)
    assert segment.end - segment.start == pytest.approx(yes.duration / speed)
    start, end = round((segment.start - 0.02) * rate), round((segment.end + 0.02) * rate)
    assert np.abs(np.r_[speech.samples[:start], speech.samples[end:]]).max() < 1e-4 < speech.samples[start:end].std()


def test_a_pause_between_segments_is_the_same_whole_and_streamed(engine):
    async def stream(text):
        return [chunk async for chunk in engine.astream(iter(text), seed=1)]

    text = "Yes да [pause:40s] no."  # longer than a reader may fall behind
    whole, chunks = engine.speak(text, seed=1), asyncio.run(stream(text))
    first, second = whole.segments
    assert (first.text, second.text, whole.skipped) == ("Yes да", "no.", ["да"])
    assert 39.7 < second.start - first.end <= 40
    assert join(chunks).segments == sum(chunks).segments == whole.segments
    np.testing.assert_allclose(join(chunks).samples, whole.samples, atol=1e-3)
    assert all(type(chunk) is type(whole) and chunk.samples.flags.writeable for chunk in chunks)


def test_a_pause_alone_is_silence(engine):
    speech = engine.speak("[pause:1.2s]", normalize=False)
    assert (speech.duration, len(speech.tokens), speech.samples.any(), speech.segments) == (1.2, 30, False, [])


def test_prosody_sets_the_rate_and_the_volume_of_its_own_words(engine, yes):
    quiet = engine.speak('<speak><prosody volume="soft">Yes.</prosody></speak>', seed=1)
    np.testing.assert_allclose(quiet.samples, yes.samples / 2, atol=1e-4)
    speech = engine.speak('<speak><prosody rate="25%">Yes.</prosody> No.</speak>', seed=1, speed=2)
    slow, usual = speech.segments
    assert (slow.end, usual.end) == pytest.approx((2 * yes.duration, speech.duration), abs=0.001)


def test_a_dialogue_has_each_line_in_its_own_voice(engine):
    dialogue = '<speak><voice name="{}">Yes.</voice><voice name="{}">No.</voice></speak>'
    ours = engine.speak(dialogue.format("john", "ljspeech"), seed=1)
    for index, name in enumerate(("john", "ljspeech")):
        alone = engine.speak("Yes.[pause:0s]No.", name, seed=1)
        lines = [one.samples[round(one.segments[index].start * 24000) :][:9600] for one in (ours, alone)]
        np.testing.assert_allclose(*lines, atol=1e-3)
    with pytest.raises(VoiceNotFoundError, match="line 1, column 39: There is no voice 'nobody'"):
        engine.stream(dialogue.format("john", "nobody"))
    with pytest.raises(InvalidRequestError, match="one segment"):
        engine.rollout(dialogue.format("john", "john"))


@pytest.mark.parametrize("mode", ["whole", "by_sentence", "by_token"])
def test_each_mode_lays_out_a_named_voice_as_it_does_a_requests_own(small, prompt, mode):
    frontend, own, other = Frontend(small), Voice(prompt, None), Voice(prompt, "Some words.")

    def segments(text, voice):
        segmenter = frontend.segmenter(voice, use_transcript=True, cast={"other": other})
        return list(getattr(segmenter, mode)(text))

    line = "<strong>This is the second line.</strong>"
    *spoken, end = segments(f'<speak>Hi.<break time="2s"/><voice name="other">{line}</voice><break/></speak>', own)
    later = [one for one in spoken if one.prompt]
    assert [one.lm_input for one in later] == [one.lm_input for one in segments(line, other)]
    assert {(one.pause, one.prompt) for one in later} == {(2, frontend.flow_prompt(other))}
    assert (spoken[0].pause, end.pause, end.is_only_a_pause) == (None, 0.4, True)


def test_a_requests_lexicon_lies_over_the_engines_and_segments_keep_what_was_written(small):
    frontend = Frontend(small, lexicon={"WHO": "the agency", "UN": "the nations"})

    def first(text, **options):
        request = frontend.speech_request(text, None, options, lambda: None, 96, lambda: 96, live=False)
        return request.segments[0]

    ours = first("Ask WHO or UN.", lexicon={"UN": "them"})
    assert (ours.text, ours.lm_input) == ("Ask WHO or UN.", first("Ask the agency or them.").lm_input)
    assert first("Ask UN.").lm_input == first("Ask the nations.").lm_input


def test_the_command_line_takes_a_lexicon(tmp_path, capfd):
    (path := tmp_path / "words.json").write_text('{"WHO": "the agency"}')
    assert main(["normalize", "WHO [pause:1s] said", "--lexicon", str(path)]) == 0
    assert capfd.readouterr().out == "the agency [pause:1s] said\n"
    path.write_text("WHO,the agency")
    assert main(["serve", "--port", "0", "--lexicon", str(path)]) == 1
    assert f"{path}: The lexicon isn't JSON at line 1" in capfd.readouterr().err


def test_http_and_the_socket_take_direction(server):
    text, lexicon = '<speak>WHO<break time="1s"/></speak>', {"WHO": "Yes"}
    with httpx.Client(base_url=server.url, trust_env=False, timeout=120, verify=False) as client:

        def post(text, **more):
            return client.post("/v1/audio/speech", json={"input": text, "seed": 1, "response_format": "pcm"} | more)

        expected, refused = post("Yes[pause:1s]").content, post(text[:-1])
        assert post(text, lexicon=lexicon).content == expected
        assert expected.endswith(bytes(36000))
        assert (refused.status_code, refused.json()["error"]["param"]) == (400, "input")
        assert "entry 'WHO'" in post(text, lexicon={"WHO": 1}).json()["error"]["message"]
        with websocket(client, f"seed=1&lexicon={quote(json.dumps(lexicon))}") as socket:
            for message in (*({"type": "Speak", "text": letter} for letter in text), {"type": "Close"}):
                socket.send(json.dumps(message))
            assert b"".join(message for message in socket if isinstance(message, bytes)) == expected


def test_speeches_join(engine, yes):
    both = yes + yes
    np.testing.assert_array_equal(both.samples, np.tile(yes.samples, 2))
    assert [(one.start, one.end) for one in both.segments] == [(0, yes.duration), (yes.duration, both.duration)]
    assert (both.tokens, both.seed, both.finish_reason) == (yes.tokens * 2, None, "stop")
    chunks = list(engine.stream("[pause:1s]Yes.", seed=1))
    assert (sum(chunks).segments, sum(chunks).seed) == (chunks[-1].segments, 1)
    with pytest.raises(InvalidRequestError, match="24,000 Hz and 8,000 Hz"):
        yes + engine.speak(".", sample_rate=8000)


def test_an_array_or_a_speech_is_a_clip(engine, yes):
    samples, whole = yes.samples, (yes.samples * 32767).astype(np.int16)
    clips = {24000: [yes, samples, torch.tensor(samples)[None]], 16000: [(whole, 16000), (16000, np.c_[whole, whole])]}
    for rate, forms in clips.items():
        for clip in forms:
            found, found_rate = decode(clip_bytes(clip, "audio"), 30)
            assert found_rate == rate
            np.testing.assert_allclose(found, samples, atol=1e-4)
    assert engine.convert(yes + yes, "john").duration == pytest.approx(2 * yes.duration, abs=0.1)
    bad = [(samples[:0], "shape"), ((samples, 5), "sample rate"), (samples * np.nan, "NaN")]
    for clip, cause in [*bad, ((samples.tolist(), 24000), "NumPy"), (whole.astype(np.int32), "as int16")]:
        with pytest.raises(InvalidRequestError, match=cause):
            engine.speak("Yes.", ref_audio=clip)


def test_voices_blend_by_weight_unless_one_is_stored_under_that_name(engine):
    get = engine.frontend.voices.get
    john, other = (torch.nn.functional.normalize(get(name).prompt.speaker, dim=0) for name in ("john", "ljspeech"))
    blend = get("john(3)+ljspeech")
    torch.testing.assert_close(blend.prompt.speaker, 0.75 * john + 0.25 * other)
    assert get("ljspeech(0.5) + John(1.5)") is blend
    assert get("john(2)+ljspeech(0)") is get("john")
    for name, cause in [("john(-1)+alloy", "weight"), ("john(0)", "above 0"), ("john+john (2)", "no voice 'john .2")]:
        with pytest.raises(InvalidRequestError, match=cause):
            get(name)
    stored = engine.add_voice("john(3)+ljspeech", CLIP)
    try:
        assert get("john(3)+ljspeech") is get(stored.id) is not blend
    finally:
        engine.remove_voice(stored.id)
