"""A program written against the release at commit 19438bc, from its docs. It passes there; never change it.

Run it in a folder that holds `clip.wav`, with XDG_DATA_HOME at a folder whose voices are `store_1`'s.
Its argument is the part to run: `python`, `commands` or `routes`.
"""

import asyncio
import base64
import inspect
import json
import re
import subprocess
import sys
import wave
from pathlib import Path

STORED, STORED_ID, IMPORTED = "Zoë / narrator", "voice_0b6fbd411a25b7fb505c9a57", "中文男"
CLIP = Path("clip.wav").read_bytes()
SAMPLING = {
    "seed": 1,
    "temperature": 0.9,
    "top_p": 0.8,
    "top_k": 20,
    "repetition_window": 10,
    "repetition_threshold": 0.1,
}
OPTIONS = SAMPLING | {"language": "en", "normalize": True, "speed": 1.25, "sample_rate": 16000}
ENGINE_FLAGS = [
    *("--model", "starter", "--device", "cpu", "--dtype", "float32", "--eager", "--cache-gb", "0.2"),
    *("--no-trim-prompt", "--flow-steps", "2", "--guided-steps", "0", "--vocoder-backend", "torch"),
    *("--flow-backend", "torch", "--voice-alias", "host=john"),
]
POSITIONS = {
    "speak": "text voice",
    "aspeak": "text voice",
    "stream": "text voice",
    "astream": "text voice",
    "convert": "audio voice",
    "astream_convert": "audio voice",
    "add_voice": "name audio transcript consent",
    "get_voice": "voice",
    "remove_voice": "voice",
    "import_voices": "path",
    "release_memory_occupation": "tags",
    "resume_memory_occupation": "tags",
    "check_weights": "action",
    "update_weights_from_disk": "model_path",
}
ERRORS = {
    "CosyserveError": "InvalidRequestError ConfigurationError CheckpointError GenerationError OverloadedError "
    "EngineUnavailableError WeightsMismatchError EngineClosedError",
    "InvalidRequestError": "VoiceNotFoundError",
    "GenerationError": "InvalidLogitsError InvalidAudioError CapacityError",
}
METRICS = """first_audio_seconds_count underruns_total up requests queued refused_total lm_batch_size_sum
wave_batch_size_sum cache_used cache_size lm_preemptions_total flow_preemptions_total audio_seconds_total tokens_total
ras_rejections_total invalid_logits_total invalid_audio_total"""


def raised(kind, call, *args):
    try:
        call(*args)
    except kind as error:
        return error
    raise AssertionError(f"no {kind.__name__}")


def speakers_file():
    import torch

    torch.save({"tuned": {"embedding": torch.ones(1, 192)}}, "spk2info.pt")
    return "spk2info.pt"


def python():
    import cosyserve
    from cosyserve import Engine, Speech, SpokenSegment, VoiceInfo

    for base, kinds in ERRORS.items():
        assert all(issubclass(getattr(cosyserve, kind), getattr(cosyserve, base)) for kind in kinds.split())
    for method, names in POSITIONS.items():
        assert list(inspect.signature(getattr(Engine, method)).parameters)[1:][: len(names.split())] == names.split()
    assert SpokenSegment("a", 0, 1, 2).text_tokens == 2
    assert VoiceInfo("id", "name", False, None, 1, 2, ()).created_at == 2

    async def later(engine):
        async def fragments():
            yield "It costs $"
            yield "3."

        whole = await engine.aspeak("It costs $3.", "john", full_attention=False, **OPTIONS)
        chunks = [c async for c in engine.astream(fragments(), "john", text_mode="sentence", live=True, **OPTIONS)]
        assert [token for chunk in chunks for token in chunk.tokens] == whole.tokens
        assert [c async for c in engine.astream_convert(CLIP, "john", speed=2)][-1].finish_reason == "stop"
        return whole

    with Engine(
        "starter",
        device="cpu",
        dtype="float32",
        eager=True,
        cache_gb=0.2,
        trim_prompt=True,
        flow_steps=2,
        guided_steps=0,
        vocoder_backend="torch",
        flow_backend="torch",
        voice_aliases={"host": "john"},
        max_queue=8,
        step_timeout=120,
        drain_timeout=10,
    ) as engine:
        engine.warm_up()
        facts = engine.model, engine.modes, engine.voices, engine.sample_rate, engine.running
        assert facts == ("starter", frozenset(), ("ljspeech", "john"), 24000, True)
        speech = engine.speak("It costs $3.", "host", **OPTIONS)
        assert (speech.sample_rate, speech.finish_reason, speech.samples.dtype) == (16000, "stop", "float32")
        assert [(segment.text, segment.start) for segment in speech.segments] == [("It costs $3.", 0)]
        assert Speech(speech.samples, 16000, speech.tokens, "stop", speech.segments).duration == speech.duration > 0.5
        speech.save("hello.mp3")
        assert Path("hello.mp3").stat().st_size > 1000
        assert speech.plot().axes
        assert asyncio.run(later(engine)).tokens == speech.tokens
        chunks = engine.stream(iter(["It costs", " $3."]), "john", text_mode="sentence", live=False, **OPTIONS)
        assert [token for chunk in chunks for token in chunk.tokens] == speech.tokens
        assert engine.speak(
            "Hi.", ref_audio="clip.wav", ref_text="Words.", instructions=None, full_attention=True
        ).tokens
        assert engine.convert("clip.wav", ref_audio=CLIP, speed=2, sample_rate=8000).sample_rate == 8000
        assert raised(cosyserve.VoiceNotFoundError, engine.speak, "Hi.", "nobody").param == "voice"

        assert [voice.name for voice in engine.list_voices()] == ["ljspeech", "john", STORED, IMPORTED]
        stored = engine.get_voice(STORED_ID)
        assert (stored.name, stored.builtin, stored.transcript) == (STORED, False, "The morning light.")
        assert engine.speak("Hi.", STORED, seed=1).duration > 0
        added = engine.add_voice("mine", "clip.wav", "Words.", "Given.")
        assert (added.seconds > 1, added.created_at > 0, type(added.warnings)) == (True, True, tuple)
        assert [voice.name for voice in engine.import_voices(speakers_file())] == ["tuned"]
        engine.remove_voice(added.id)

        checksum = engine.check_weights("snapshot")["checksum"]
        engine.release_memory_occupation(["weights", "kv_cache", "cuda_graph"])
        raised(cosyserve.EngineUnavailableError, engine.speak, "Hi.")
        engine.resume_memory_occupation()
        engine.check_weights("reset_tensors")
        assert raised(cosyserve.WeightsMismatchError, engine.check_weights, "compare").tensors
        engine.update_weights_from_disk("starter")
        assert engine.check_weights("checksum")["checksum"] == checksum
    raised(cosyserve.EngineClosedError, engine.speak, "Hi.")


def run(*words):
    return subprocess.check_output([sys.executable, "-m", "cosyserve", *words], encoding="utf-8")


def rate_of(path):
    with wave.open(path) as file:
        assert file.getnframes() > 1000
        return file.getframerate()


def commands():
    Path("a.txt").write_bytes("Café, $3.".encode("cp1252"))
    Path("b.txt").write_bytes("Café, $3.".encode("utf-16"))
    assert run("normalize", "-f", "a.txt", "--encoding", "cp1252", "--language", "en") == "Café, three dollars.\n"
    sound = "--speed", "2", "--sample-rate", "8000"
    run("say", "-f", "b.txt", "-o", "a.wav", "--voice", STORED, "--seed", "1", "--subtitles", "a.srt", *sound)
    assert (rate_of("a.wav"), "Café, $3." in Path("a.srt").read_text("utf-8")) == (8000, True)
    cloned = "--ref-audio", "clip.wav", "--ref-text", "Words.", "--no-normalize", "--seed", "1"
    run("say", "Good evening to you all.", "-o", "b.wav", *cloned, *ENGINE_FLAGS)
    run("convert", "b.wav", "-o", "c.wav", "--voice", "host", *sound, *ENGINE_FLAGS)
    assert (rate_of("b.wav"), rate_of("c.wav")) == (24000, 8000)
    run("voices", "add", "mine", "clip.wav", "--transcript", "Words.", "--consent", "Given.", "--model", "starter")
    run("voices", "import", speakers_file(), "--model", "starter")
    run("voices", "remove", "mine")
    listed = json.loads(run("voices", "list", "--json"))
    assert [voice["name"] for voice in listed] == ["ljspeech", "john", "tuned", STORED, IMPORTED]
    load = "--concurrency", "2", "--rounds", "1", "--tokens", "25", "--voice", "john", "--json"
    assert json.loads(run("bench", *load, *ENGINE_FLAGS)).keys() >= {"rtf", "first_audio_s", "audio_s_per_s"}
    assert "float32" in run("doctor", *ENGINE_FLAGS)
    for command, flags in {  # these need another model, a GPU or a cluster to do anything
        "say": "--instructions",
        "convert": "--ref-audio",
        "tensorrt build": "--model --out --target --device --dtype --only --force",
        "serve": "--ray-address --no-offload",
    }.items():
        assert set(flags.split()) <= set(re.findall(r"--[\w-]+", run(*command.split(), "--help")))


def routes():
    flags = [
        *("--host", "127.0.0.1", "--port", "0", "--api-key", "user", "--admin-key", "boss", "--private-listings"),
        *("--allow-origin", "https://friend.example", "--stall-timeout", "60", "--idle-timeout", "60"),
        *("--max-queue", "8", "--step-timeout", "120", "--drain-timeout", "10"),
        *("--replicas", "1", "--gpus-per-replica", "1", *ENGINE_FLAGS),
    ]
    with subprocess.Popen([sys.executable, "-m", "cosyserve", "serve", *flags], stderr=subprocess.PIPE) as server:
        try:
            ready = next(filter(None, (re.search(rb"Ready at (\S+)", line) for line in server.stderr)))
            call_routes(ready[1].decode())
        finally:
            server.terminate()
    assert server.returncode == 0


def call_routes(url):
    import httpx
    from websockets.sync.client import connect

    def call(method, path, key="user", **content):
        headers = {"Authorization": f"Bearer {key}", "Origin": "https://friend.example"}
        answer = httpx.request(method, url + path, headers=headers, timeout=120, trust_env=False, **content)
        assert answer.headers["x-request-id"]
        return answer

    def ok(*args, **content):
        return call(*args, **content).raise_for_status()

    assert ok("GET", "/health").json() == {"status": "ready"}
    assert all(ok("GET", path).content for path in ("/", "/docs", "/openapi.json"))
    assert ok("GET", "/v1/models").json()["data"] == [ok("GET", "/v1/models/tts-1").json()]
    assert ok("GET", "/v1/audio/models").json()["models"][0]["id"] == "starter"

    speech, body = "/v1/audio/speech", {"input": "Hi.", "model": "tts-1", "voice": {"id": STORED_ID}, **OPTIONS}
    pcm = ok("POST", speech, json=body | {"response_format": "pcm"}).content
    assert len(pcm) > 2000
    for name in ("mp3", "opus", "aac", "flac", "wav", "mulaw", "alaw"):
        assert ok("POST", speech, json=body | {"response_format": name}).headers["content-type"].startswith("audio/")
    lines = ok("POST", speech, json=body | {"response_format": "pcm", "stream_format": "sse"}).text.split("data: ")
    *deltas, done = map(json.loads, lines[1:])
    assert len(b"".join(base64.b64decode(delta["audio"]) for delta in deltas)) == len(pcm)
    assert done["usage"].keys() == {"input_tokens", "output_tokens", "total_tokens"}
    ok("POST", speech, json={"input": "Hi.", "ref_audio": base64.b64encode(CLIP).decode(), "ref_text": "Words."})
    error = call("POST", speech, json={"input": "Hi.", "voice": "nobody"}).json()["error"]
    assert (error["type"], error["param"], error["code"]) == ("invalid_request_error", "voice", "voice_not_found")
    assert call("POST", speech, "wrong", json=body).status_code == 401

    voices, form = "/v1/audio/voices", {"name": "mine", "transcript": "Words.", "consent": "Given."}
    assert [voice["name"] for voice in ok("GET", voices).json()["voices"]][2:] == [STORED, IMPORTED]
    added = ok("POST", voices, data=form, files={"audio_sample": CLIP}).json()
    assert ok("GET", f"{voices}/{added['id']}").json() == added
    assert ok("DELETE", f"{voices}/mine").json()["deleted"] is True
    form = {"voice": "host", "response_format": "wav", "speed": "2", "sample_rate": "8000"}
    assert ok("POST", "/v1/audio/conversions", data=form, files={"audio": CLIP}).content.startswith(b"RIFF")

    form = {"tts_text": "Hi.", "spk_id": "john", "prompt_text": "Words.", "instruct_text": "<|endofprompt|>"}
    for route in ("sft", "zero_shot", "cross_lingual", "instruct2"):
        for method in ("GET", "POST"):
            assert ok(method, f"/inference_{route}", data=form, files={"prompt_wav": CLIP}).content

    query = "/v1/speak?model=john&encoding=linear16&sample_rate=16000&seed=1"
    pcm = ok("POST", f"{query}&container=none", json={"text": "Hi."}).content
    with connect(url.replace("http", "ws") + query, subprotocols=["token", "user"], proxy=None) as socket:
        socket.send(json.dumps({"type": "Clear"}))
        for message in ({"type": "Speak", "text": "Hi."}, {"type": "Flush"}, {"type": "Close"}):
            socket.send(json.dumps(message))
        heard = list(socket)
    assert [json.loads(text)["type"] for text in heard if isinstance(text, str)] == ["Metadata", "Cleared", "Flushed"]
    assert len(b"".join(audio for audio in heard if isinstance(audio, bytes))) == len(pcm)

    metrics = ok("GET", "/metrics").text
    assert all(f"\ncosyserve_{name}{{" in metrics for name in METRICS.split())
    for path, fields in {
        "/release_memory_occupation": {"tags": ["kv_cache"]},
        "/resume_memory_occupation": {"tags": None},
        "/weights_checker": {"action": "checksum"},
        "/update_weights_from_disk": {"model_path": "starter"},
    }.items():
        assert ok("POST", path, "boss", json=fields).json()["success"] is True
    assert json.loads(run("bench", "--url", url, "--api-key", "user", "--rounds", "1", "--json"))["requests"] == 1


if __name__ == "__main__":
    {"python": python, "commands": commands, "routes": routes}[sys.argv[1]]()
