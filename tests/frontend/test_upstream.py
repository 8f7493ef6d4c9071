"""Every mode, from a clip and text to the mel, against upstream's own front end and inference.

`tests/data/modes/README.md` says how the reference was made, and what each of its keys holds.
"""

from dataclasses import dataclass

import pytest
import torch
from safetensors.torch import load_file

from cosyserve import Engine
from cosyserve.engine.segment import ActiveSegment
from cosyserve.models.prompt import Prompt
from cosyserve.runner.vocoder import VocoderRunner
from cosyserve.runner.wave import WaveRunner
from cosyserve.speech import join
from tests.seeded_folder import clip, write_folder
from tests.support import DATA, SYSTEM, error, record_calls

TOLERANCE = 1e-4
END = "<|endofprompt|>"
EXPECTED = load_file(DATA / "modes" / "expected.safetensors")
# The first ends in half a token, and is long enough to be trimmed.
CLIPS = {"en": clip(1, 170, 24000), "zh": clip(2, 45, 44100)}
SOURCE = clip(5, 85, 16000)
SAID = {"en": "This is how I sound.", "zh": "这是我的声音。"}
# The voice, the text and the other options. Each request has its voice's transcript, so the engine chooses the layout.
CASES = {
    "zero_shot_en": ("en", "The train is late today!", {}),
    "zero_shot_zh": ("zh", "今天的火车晚点了。", {}),
    "emphasis": ("en", "The train is <strong>late</strong>.", {}),
    "cross_lingual_en": ("zh", "The train is late today.", {}),
    "cross_lingual_zh": ("en", "今天的火车晚[d][iǎn]了。", {}),
    "katakana": ("zh", "キョウ ワ ハレ", {}),
    "short": ("zh", "好的。", {"ref_text": SAID["zh"] * 2}),
    "instruction_en": ("en", "The train is 2 days late", {"instructions": "Speak slowly."}),
    "instruction_zh": ("zh", "今天的（火车） 又晚点了，", {"instructions": "请慢一点说。"}),
}


def ids(key):
    return EXPECTED[key].tolist()


def in_voice(voice, **options):
    return {"ref_audio": CLIPS[voice], "ref_text": SAID[voice], "temperature": 0} | options


def open_engine(folder, **options):
    return Engine(folder, device="cpu", dtype="float32", cache_gb=0.2, vocoder_backend="torch", **options)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_folder(tmp_path_factory.mktemp("seeded"))


@pytest.fixture(scope="module")
def untrimmed(folder):
    with open_engine(folder, trim_prompt=False) as engine:
        yield engine


@dataclass
class Seen:
    """What the networks were given, and what they made."""

    segments: list[ActiveSegment]
    prompts: list[Prompt]
    mels: list[torch.Tensor]

    def check_lm(self, *names):
        for segment, name in zip(self.segments, names, strict=True):
            assert list(segment.segment.lm_input) == ids(f"{name}.lm_input")
            assert [*segment.sampled, segment.stop_id] == ids(f"{name}.sampled")

    def check_flow(self, voice, mel, dropped=0):
        (prompt,) = set(self.prompts)
        assert list(prompt.tokens) == ids(f"{voice}.tokens")[dropped:]
        assert error(prompt.mel, EXPECTED[f"{voice}.mel"][2 * dropped :]) < TOLERANCE
        assert error(prompt.speaker, EXPECTED[f"{voice}.speaker"]) < TOLERANCE
        assert error(torch.cat(self.mels), EXPECTED[f"{mel}.mel"]) < TOLERANCE
        if (start := EXPECTED.get(f"{mel}_streamed.mel")) is not None:  # upstream's last piece has full attention
            assert error(torch.cat(self.mels)[: len(start)], start) < TOLERANCE

    def check(self, name, speech):
        self.check_lm(name)
        assert speech.tokens == ids(f"{name}.spoken")
        assert len(speech.samples) == 960 * len(speech.tokens)
        self.check_flow(CASES[name][0], name)


@pytest.fixture
def seen(monkeypatch):
    def own_frames(_, rows, mel):
        return mel[0, rows[0].skip :][: rows[0].frames].clone()

    return Seen(
        record_calls(monkeypatch, ActiveSegment, "__post_init__", lambda segment: segment),
        record_calls(monkeypatch, WaveRunner, "submit", lambda _, rows: rows[0].flow.prompt),
        record_calls(monkeypatch, VocoderRunner, "run", own_frames),
    )


@pytest.mark.parametrize("name", CASES)
def test_speech_is_upstreams(untrimmed, seen, name):
    voice, text, options = CASES[name]
    seen.check(name, untrimmed.speak(text, full_attention=True, **in_voice(voice, **options)))


def test_the_reference_has_silences_that_are_withheld_from_the_flow():
    assert len(ids("short.spoken")) < len(ids("short.sampled")) - 1


@pytest.mark.parametrize(
    ("name", "before_text", "options"),
    [
        ("zero_shot_zh", "", {"ref_text": SYSTEM + END + SAID["zh"]}),
        ("cross_lingual_en", SYSTEM + END, {"ref_text": None}),
        ("instruction_zh", "", {"ref_text": None, "instructions": f"{SYSTEM} 请慢一点说。{END}"}),
    ],
    ids=["zero_shot", "cross_lingual", "instruction"],
)
def test_arguments_may_be_written_as_upstreams_are(untrimmed, seen, name, before_text, options):
    voice, text, _ = CASES[name]
    seen.check(name, untrimmed.speak(before_text + text, full_attention=True, **in_voice(voice, **options)))


def test_a_clip_loses_its_outer_silences_and_nothing_else(untrimmed, seen):
    options = in_voice("zh", ref_audio=clip(2, 45, 44100, before=40, after=60))
    seen.check("zero_shot_zh", untrimmed.speak(CASES["zero_shot_zh"][1], full_attention=True, **options))


def test_each_segment_is_one_call_of_upstreams(untrimmed, seen):
    names = "zero_shot_zh", "cross_lingual_en", "zero_shot_zh"
    untrimmed.speak("\n\n".join(CASES[name][1] for name in names), full_attention=True, **in_voice("zh"))
    seen.check_lm(*names)


def test_by_default_the_flows_prompt_is_trimmed_and_its_attention_chunked(folder, seen):
    with open_engine(folder) as engine:
        speech = join(list(engine.stream(CASES["zero_shot_en"][1], **in_voice("en"))))
    seen.check_lm("zero_shot_en")  # whose prompt stays whole
    assert speech.tokens == ids("zero_shot_en.spoken")
    seen.check_flow("en", "chunked", dropped=7)


@pytest.mark.parametrize(("voice", "mel"), [("zh", "conversion"), ("en", "cut")])
def test_conversion_is_upstreams_with_chunked_attention(untrimmed, seen, voice, mel):
    speech = untrimmed.convert(SOURCE, ref_audio=CLIPS[voice])
    assert speech.tokens == ids("conversion.spoken")
    seen.check_flow(voice, mel)


def test_a_conversions_prompt_lacks_only_upstreams_last_half_token():
    assert ids("uncut.tokens")[:-1] == ids("en.tokens")
    assert ids("uncut.frames") == [len(EXPECTED["en.mel"]) + 1]


def take_of(engine, seen, name, text, options):
    (take,) = engine.rollout(text, audio=False, **options)
    assert list(seen.segments[0].segment.lm_input) == ids(f"{name}.lm_input")
    return take


def test_no_stop_id_is_drawn_below_the_least_length_where_upstream_draws_one(untrimmed, seen):
    *before, stop = ids("early_stop.sampled")
    take = take_of(untrimmed, seen, "early_stop", "The train is three days late.", in_voice("en"))
    assert stop > 6561 and take.tokens[: len(before)] == before
    assert take.tokens == ids("early_stop_masked.sampled")


def test_the_limit_is_upstreams_where_it_counts_the_system_prompt_as_text(untrimmed, seen):
    take = take_of(untrimmed, seen, "limit_cross_lingual", "好。", in_voice("zh", ref_text=None))
    assert (take.tokens, take.finish_reason) == (ids("limit_cross_lingual.sampled"), "length")


def test_elsewhere_speech_goes_on_past_upstreams_limit(untrimmed, seen):
    take = take_of(untrimmed, seen, "limit_instruction", "No.", in_voice("zh", instructions="Speak slowly."))
    assert take.tokens[: 20 * 3] == ids("limit_instruction.sampled")
    assert 20 * 3 < len(take.tokens) <= 20 * (3 + 7)
