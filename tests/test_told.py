"""What a result tells of itself: its seed, and the text that the model couldn't speak."""

import json
from urllib.parse import unquote

import numpy as np
import pytest

from cosyserve.cli.main import main
from cosyserve.text.skipped import skipped_parts
from tests.serving import CLIP, served, websocket

MIXED = "The first sentence is plain English, and long enough. Then Привет, мир comes [laughter] and 你好 too."
LEFT_OUT = ["Привет, мир", "[laughter]", "你好"]


@pytest.fixture(scope="module")
def client(engine):
    with served(engine) as client:
        yield client


@pytest.mark.parametrize(
    ("text", "parts"),
    [
        ("A CAFÉ, a cafe\u0301, ﬁne Ｗｉｄｅ, 42% 😀", []),
        ("Say Привет, 2 мира! now 你好。", ["Привет, 2 мира", "你好"]),
        ("A [HH][AH0] and [j][ǐ], but a[i] and [x].", ["[HH][AH0]", "[j][ǐ]"]),
        ("<strong>Loud</strong> [breath]", ["[breath]"]),
        ("Straße", ["ß"]),
    ],
)
def test_only_tags_and_letters_outside_the_alphabet_count(text, parts):
    assert skipped_parts(text, "abcdefghijklmnopqrstuvwxyzé") == parts
    assert skipped_parts(text, "") == []


@pytest.mark.parametrize("options", [{}, {"speed": 1.5, "sample_rate": 8000}])
def test_a_random_seed_is_told_and_gives_the_take_again(engine, options):
    first, second = (engine.speak("Once more, please.", temperature=2, top_p=1, **options) for _ in range(2))
    assert first.seed != second.seed
    assert float(first.seed) == first.seed  # as JavaScript holds it
    chunks = list(engine.stream("Once more, please.", seed=first.seed, temperature=2, top_p=1, **options))
    assert {chunk.seed for chunk in chunks} == {first.seed}
    assert [token for chunk in chunks for token in chunk.tokens] == first.tokens != second.tokens


def test_a_rollout_tells_its_seed_and_supplied_tokens_have_none(engine):
    takes = engine.rollout("Hello Привет.", n=2, temperature=2)
    again = engine.rollout("Hello Привет.", n=2, temperature=2, seed=takes[1].seed, audio=False)
    assert [take.tokens for take in again] == [take.tokens for take in takes]
    assert (takes[1].speech.seed, takes[1].speech.skipped) == (takes[0].seed, ["Привет"])
    assert engine.render(takes[0].tokens).seed is None
    assert engine.convert(CLIP).seed is None


@pytest.mark.parametrize("streamed", [False, True])
def test_skipped_text_is_told_once_and_logged_without_its_words(engine, caplog, streamed):
    chunks = list(engine.stream(iter(MIXED) if streamed else MIXED, speed=1.2))
    assert [part for chunk in chunks for part in chunk.skipped] == LEFT_OUT
    assert streamed or chunks[0].skipped == LEFT_OUT
    assert caplog.text.count("--model cosyvoice3") == 1
    assert "Привет" not in caplog.text


def test_a_model_with_no_alphabet_skips_nothing(small_engine, engine, caplog):
    assert small_engine.speak("Да [breath]", repetition_window=0).skipped == engine.speak("Café.").skipped == []
    assert "can't speak" not in caplog.text


@pytest.mark.parametrize("fields", [{"response_format": "pcm"}, {"response_format": "mp3"}, {"stream_format": "sse"}])
def test_headers_tell_both(client, fields):
    first = client.post("/v1/audio/speech", json={"input": MIXED, **fields})
    assert unquote(first.headers["x-skipped-text"]) == " ".join(LEFT_OUT)
    again = client.post("/v1/audio/speech", json={"input": MIXED, "seed": int(first.headers["x-seed"]), **fields})
    assert again.content == first.content


def test_the_header_of_skipped_text_is_short_safe_and_only_there_when_needed(client):
    def header(text):
        with client.stream("POST", "/v1/audio/speech", json={"input": text}) as response:
            return response.raise_for_status().headers.get("x-skipped-text")

    assert header("Hello.") is None
    assert header("Hello да\r\n; да.") == "%D0%B4%D0%B0%0D%0A%3B%20%D0%B4%D0%B0"
    assert len(unquote(header("Hello. " + "да " * 500))) == 100


def test_the_rollout_route_tells_both(client):
    response = client.post("/v1/audio/rollouts", json={"input": "Hello да.", "audio": False})
    assert response.json()["takes"][0]["seed"] == int(response.headers["x-seed"])
    assert unquote(response.headers["x-skipped-text"]) == "да"


def test_a_socket_warns_carries_on_and_tells_each_turns_seed(client, engine):
    with websocket(client, "temperature=2") as socket:
        for message in (
            {"type": "Speak", "text": "Hello да."},
            {"type": "Flush"},
            {"type": "Flush"},
            {"type": "Close"},
        ):
            socket.send(json.dumps(message))
        heard = list(socket)
    _, warning, spoken, empty = (json.loads(message) for message in heard if isinstance(message, str))
    assert (warning["code"], warning["description"][-2:], empty["seed"]) == ("skipped_text", "да", None)
    audio = np.frombuffer(b"".join(message for message in heard if isinstance(message, bytes)), "<i2") / 32767
    assert np.abs(audio - engine.speak("Hello да.", seed=spoken["seed"], temperature=2).samples).max() < 1e-4


def test_say_logs_a_seed_that_gives_the_file_again(tmp_path, caplog):
    def say(name, *flags):
        assert main(["say", "Once more.", "-o", str(tmp_path / name), "--dtype", "float32", *flags]) == 0
        return (tmp_path / name).read_bytes()

    first = say("a.wav")
    (told,) = (message for message in caplog.messages if message.startswith("--seed"))
    assert say("b.wav", *told.split()[:2]) == first
