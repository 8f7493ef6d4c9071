"""A fresh clone serves, and an installed copy speaks. Both download packages."""

import contextlib
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import wave
from types import SimpleNamespace

import httpx
import pytest
import torch

from cosyserve.audio.decode import decode
from cosyserve.audio.encode import ENCODERS
from cosyserve.text.tokenizer import TextTokenizer
from tests.clips import file_of, speech
from tests.serving import TEXT, websocket
from tests.support import ROOT
from tests.text.vocabulary import TRICKY, train_bpe

pytestmark = pytest.mark.online


@pytest.mark.parametrize("source", ["wheel", pytest.param("git", marks=pytest.mark.heavy)])
def test_an_installed_copy_speaks(tmp_path, source):
    def python(*arguments):
        environment = os.environ | {"PYTHONPATH": str(site), "XDG_CACHE_HOME": str(tmp_path / "cache")}
        return subprocess.check_output([sys.executable, *arguments], cwd=tmp_path, env=environment, text=True)

    site, package = tmp_path / "site", f"git+{ROOT.as_uri()}"
    if source == "wheel":
        python("-m", "build", "--wheel", "--outdir", "dist", ROOT)
        (package,) = (tmp_path / "dist").glob("*.whl")
        assert not package.name.endswith("-any.whl")
    python("-m", "pip", "install", "--no-deps", "--target", site, package)
    assert {path.name for path in site.iterdir() if path.suffix != ".dist-info"} == {"bin", "cosyserve"}
    assert python("-c", "import cosyserve; print(cosyserve.__file__)").startswith(str(site))
    assert "native kernels" in python(site / "bin" / "cosyserve", "doctor", "--device", "cpu")
    python(site / "bin" / "cosyserve", "say", "Can you hear me clearly now?", "-o", "out.wav")
    with wave.open(str(tmp_path / "out.wav")) as file:
        assert 1 < file.getnframes() / file.getframerate() < 4


@pytest.fixture(scope="module")
def fresh(tmp_path_factory):
    """The README's `make serve` in a clone of the last commit: the product alone, with the newest packages it allows.

    Only torch is held, at the release that runs these tests, so that pip has it at hand.
    """
    folder = tmp_path_factory.mktemp("fresh")
    clone, home, pin = folder / "clone", folder / "home", folder / "constraints.txt"
    subprocess.run(["git", "clone", "--quiet", ROOT, clone], check=True)
    pin.write_text(f"torch=={torch.__version__.partition('+')[0]}\n")
    ours = "COSYSERVE_.*|MAKE.*|MFLAGS|VENV|TORCH_INDEX|PYTHONPATH|ORT_DISABLE_TELEMETRY"
    env = {name: value for name, value in os.environ.items() if not re.fullmatch(ours, name)}
    make = ["make", "-C", clone, f"PYTHON={sys.executable}"]
    subprocess.run([*make, ".venv/.installed"], env=env | {"PIP_CONSTRAINT": str(pin)}, check=True)
    env |= {"HOME": str(home), "XDG_CACHE_HOME": str(home / "cache"), "XDG_DATA_HOME": str(home / "data")}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen([*make, "serve", "ARGS=--port 0"], env=env, start_new_session=True, **pipes) as process:
        try:
            log = ""
            while not (ready := re.search(r"Ready at (\S+)", log)):
                line = process.stdout.readline()
                assert line, log
                log += line
            with httpx.Client(base_url=ready[1], timeout=120, trust_env=False) as client:
                yield SimpleNamespace(client=client, bin=clone / ".venv" / "bin", env=env, home=home, log=log)
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGTERM)
            process.communicate()
    shutil.rmtree(clone)  # it is large, and pytest would keep it


@pytest.mark.skipif(torch.cuda.is_available(), reason="it then runs on the GPU")
def test_a_fresh_clone_serves_on_the_native_kernels(fresh):
    assert re.search("Running on .*native kernels", fresh.log)


def test_a_fresh_clone_serves_every_format_in_an_added_voice(fresh):
    clip = {"audio_sample": file_of(speech(), "mp3", "libmp3lame", 44100)}
    fresh.client.post("/v1/audio/voices", data={"name": "mine"}, files=clip).raise_for_status()
    for name in ENCODERS.keys() - {"pcm", "mulaw", "alaw"}:  # which have no header to decode them by
        answer = fresh.client.post("/v1/audio/speech", json={"input": TEXT, "voice": "mine", "response_format": name})
        samples, rate = decode(answer.raise_for_status().content, 30)
        assert 1 < len(samples) / rate < 5 and samples.std() > 0.01, name
    for route in ("/", "/health", "/metrics", "/openapi.json"):
        fresh.client.get(route).raise_for_status()


def test_a_fresh_clone_speaks_on_its_websocket(fresh):
    with websocket(fresh.client) as socket:
        for message in ({"type": "Speak", "text": TEXT}, {"type": "Flush"}):
            socket.send(json.dumps(message))
        audio = b""
        while "Flushed" not in str(message := socket.recv(120)):
            audio += message if isinstance(message, bytes) else b""
    assert 1 < len(audio) / 48000 < 5


def test_a_fresh_clone_says_a_sentence_and_leaves_no_telemetry(fresh, tmp_path):
    subprocess.run([fresh.bin / "cosyserve", "say", TEXT, "-o", tmp_path / "out.wav"], env=fresh.env, check=True)
    samples, rate = decode((tmp_path / "out.wav").read_bytes(), 30)
    assert 1 < len(samples) / rate < 5
    written = [path.relative_to(fresh.home) for path in fresh.home.rglob("*") if path.is_file()]
    assert written and not [path for path in written if re.search("microsoft|onnx", str(path), re.IGNORECASE)]


def test_the_newest_tokenizers_gives_the_ids_that_the_other_tests_check(fresh, tmp_path):
    bpe_folder = train_bpe(tmp_path)
    texts = [*TRICKY, TEXT, "a<|endofprompt|>b"]
    code = f"""
import pathlib, sys
from cosyserve.text.tokenizer import TextTokenizer
tokenizer = TextTokenizer(pathlib.Path(sys.argv[1]))
assert tokenizer.decode(tokenizer.encode({texts[0]!a})) == {texts[0]!a}
print(list(map(tokenizer.encode, {texts!a})))
"""
    theirs = subprocess.check_output([fresh.bin / "python", "-c", code, bpe_folder], env=fresh.env, text=True)
    assert json.loads(theirs) == list(map(TextTokenizer(bpe_folder).encode, texts))
