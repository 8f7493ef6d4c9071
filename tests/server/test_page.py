"""The page in real Chromium: against a real server process, and against a scripted one for a network's faults."""

import asyncio
import itertools
import json
import queue
import re
import socket
import subprocess
import threading
import wave

import httpx
import numpy as np
import pytest
import uvicorn
from fastapi import FastAPI
from fastapi.responses import StreamingResponse
from playwright.sync_api import expect

from cosyserve.server.routes.page import routes as page_routes
from tests.browser import CLIP, chromium, tab
from tests.serving import served
from tests.support import DATA, wait_until

LONG = " ".join((DATA / "sentences.txt").read_text().splitlines() * 2)
TRANSCRIPT = "The morning light came slowly over the harbor, and the boats went out."
MARKUP = "<img src=x onerror=alert(1)> & <b>Ada"


@pytest.fixture(scope="module")
def browser():
    expect.set_options(timeout=60_000)  # only turns a hang into a failure
    with chromium() as browser:
        yield browser


@pytest.fixture
def blank(browser):
    with tab(browser) as page:
        yield page


@pytest.fixture
def client(server):
    with httpx.Client(base_url=server.url, trust_env=False, timeout=60) as client:
        before = voices(client)
        yield client
        for name in voices(client) - before:
            client.delete(f"/v1/audio/voices/{name}").raise_for_status()


@pytest.fixture
def page(blank, client, server):
    return visit(blank, server.url)


@pytest.fixture(scope="module")
def scripted():
    """A server under a proxy's prefix. Its speech is what the test queues: bytes, then None or an error."""
    app, writes = FastAPI(), queue.Queue()
    app.include_router(page_routes(), prefix="/tts")
    app.get("/tts/v1/audio/voices")(lambda: {"voices": [{"id": "john", "name": "john", "builtin": True}]})

    async def body():
        while (item := await asyncio.to_thread(writes.get, timeout=60)) is not None:
            if isinstance(item, Exception):
                raise item
            yield item

    app.post("/tts/v1/audio/speech")(lambda: StreamingResponse(body()))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        server = uvicorn.Server(uvicorn.Config(app, log_level="critical"))
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        yield f"http://127.0.0.1:{listener.getsockname()[1]}/tts/", writes
        server.should_exit = True
        thread.join()


def visit(page, url):
    page.goto(url)
    expect(page.locator("#voice")).to_contain_text("john")
    return page


def voices(client):
    return {voice["id"] for voice in client.get("/v1/audio/voices").json()["voices"]}


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def played(page):
    return np.array(page.evaluate("tap.started.map(({ samples }) => samples.join()).join()").split(","), float) * 32768


def downloaded(page):
    with page.expect_download() as download:
        button(page, "Download").click()
    with wave.open(str(download.value.path())) as file:
        assert (file.getframerate(), file.getnchannels(), file.getsampwidth()) == (24000, 1, 2)
        return download.value.suggested_filename, np.frombuffer(file.readframes(file.getnframes()), "<i2")


def add_voice(page, name, clip=CLIP):
    with page.expect_file_chooser() as chooser:
        button(page, "Upload").press("Enter")
    chooser.value.set_files(clip)
    page.get_by_label("Name").fill(name)
    page.get_by_label("Name").press("Enter")


def test_only_the_pages_own_files_are_served_and_under_a_strict_policy(client):
    policy = client.get("/").headers["content-security-policy"]
    assert policy.startswith("default-src 'none'; script-src 'self';")
    assert not re.search(r"unsafe|http|\*", policy)
    assert [client.get(f"/static/{name}").status_code for name in ("main.js", "..%2Fpage.py", "x.js")] == [
        200,
        404,
        404,
    ]


def test_by_keyboard_it_plays_and_downloads_what_its_curl_command_gets(page, tmp_path):
    text = 'It\'s $HOME, "sir" `now`!\nA \\ b.'
    for typed in (text, "john", "1.25", "7"):
        page.keyboard.press("Tab")
        page.keyboard.press("ControlOrMeta+a")
        page.keyboard.type(typed)
    page.keyboard.press("Control+Enter")
    expect(page.locator("#status")).to_have_text("Done.")
    expect(page.locator("#first-audio")).to_have_text(re.compile(r"^\d+ ms$"))
    name, samples = downloaded(page)
    assert name == "speech.wav"
    assert np.array_equal(played(page), samples)
    expect(page.locator("#length")).to_have_text(f"{len(samples) / 24000 + 1e-9:.1f} s")
    assert page.evaluate("waveform.getContext('2d').getImageData(0, 20, waveform.width, 1).data.some(Boolean)")

    button(page, "Copy as curl").press("Enter")
    expect(page.locator("#status")).to_have_text("Copied.")
    command = page.evaluate("navigator.clipboard.readText()")
    body = subprocess.check_output(["bash", "-c", f'curl() {{ printf %s "${{@: -1}}"; }}\n{command}'])
    assert json.loads(body) == {"input": text, "voice": "john", "speed": 1.25, "seed": 7, "response_format": "wav"}
    subprocess.run(["sh", "-c", f"export no_proxy=127.0.0.1\n{command}"], cwd=tmp_path, check=True)
    assert np.array_equal(np.frombuffer((tmp_path / "speech.wav").read_bytes()[44:], "<i2"), samples)


def test_audio_is_scheduled_before_the_response_ends_and_stop_cancels_the_work(page, server):
    page.get_by_label("Text").fill(LONG)
    with page.expect_response("**/speech") as response:
        button(page, "Speak").click()
    expect(page.locator("#status")).to_have_text("Playing…")
    assert page.evaluate("tap.started.length > 0 && !tap.ended")
    page.keyboard.press("Escape")
    expect(page.locator("#status")).to_have_text("Stopped.")
    assert page.evaluate("tap.sounding.size") == 0

    line = rf"id={response.value.headers['x-request-id']} .*audio_seconds=([\d.]+).*outcome=(\w+)"
    wait_until(lambda: re.search(line, server.log()))
    seconds, outcome = re.search(line, server.log()).groups()
    assert outcome == "hung_up"
    assert float(seconds) < 60, "the whole text takes five minutes"
    assert downloaded(page)[0] == "speech-stopped.wav"
    expect(page.locator("#speak-error")).to_be_empty()


def test_speaking_again_replaces_the_request_under_way(page, server):
    page.get_by_label("Text").fill(LONG)
    with page.expect_response("**/speech") as response:
        button(page, "Speak").click()
    page.get_by_label("Text").fill("Hello.")
    button(page, "Speak").click()
    expect(page.locator("#status")).to_have_text("Done.")
    assert len(downloaded(page)[1]) < 2 * 24000
    wait_until(lambda: re.search(rf"id={response.value.headers['x-request-id']} .*outcome=hung_up", server.log()))


def test_an_upload_makes_a_voice_whose_name_stays_text_and_fits_a_phone(page, client):
    name = MARKUP + "W" * 24
    page.set_viewport_size({"width": 320, "height": 640})
    page.get_by_label("Transcript").fill(TRANSCRIPT)
    add_voice(page, name)
    expect(page.locator("#voice-status")).to_contain_text(name)
    expect(page.locator("#voice option:checked")).to_have_text(name)
    expect(page.locator("#added")).to_contain_text(name)
    path = f"/v1/audio/voices/{page.locator('#voice').input_value()}"
    assert client.get(path).json()["transcript"] == TRANSCRIPT

    page.get_by_label("Text").fill("Hello.")
    button(page, "Speak").click()
    expect(button(page, "Download")).to_be_enabled()
    button(page, "Copy as curl").click()
    expect(page.locator("#curl")).to_contain_text(page.locator("#voice").input_value())
    assert page.locator("main img, main b").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") == 320

    page.once("dialog", lambda dialog: dialog.dismiss())
    with page.expect_event("dialog") as asked:
        add_voice(page, name.lower())
    assert asked.value.message.startswith("Replace")
    page.once("dialog", lambda dialog: dialog.dismiss())
    button(page, f"Delete {name}").click()
    assert client.get(path).json()["transcript"] == TRANSCRIPT
    page.once("dialog", lambda dialog: dialog.accept())
    button(page, f"Delete {name}").click()
    expect(page.locator("#voice-status")).to_contain_text("Deleted")
    expect(page.locator("#voice")).not_to_contain_text(name)
    assert client.get(path).status_code == 404


def test_a_recording_makes_a_voice_and_frees_the_microphone(page, client):
    page.get_by_label("Name").fill("recorded")
    button(page, "Record").click()
    expect(page.locator("#clip-name")).to_have_text(re.compile(r"Recording: ([4-9]|\d\d) s"))
    button(page, "Finish").click()
    expect(page.locator("#clip")).to_be_visible()
    assert page.evaluate("tap.tracks.map((track) => track.readyState)") == ["ended"]
    button(page, "Add voice").click()
    expect(page.locator("#voice option:checked")).to_have_text("recorded")
    assert client.get("/v1/audio/voices/recorded").json()["seconds"] > 2


def test_a_clips_warnings_are_shown(page, tmp_path):
    with wave.open(str(CLIP)) as wide, wave.open(str(tmp_path / "phone.wav"), "wb") as narrow:
        narrow.setparams(wide.getparams()._replace(framerate=8000))
        narrow.writeframes(np.frombuffer(wide.readframes(-1), "<i2")[:: round(wide.getframerate() / 8000)].tobytes())
    with page.expect_response(lambda response: response.request.method == "POST") as response:
        add_voice(page, "phone", tmp_path / "phone.wav")
    warnings = response.value.json()["warnings"]
    assert warnings
    expect(page.locator("#warnings li")).to_have_text(warnings)


def test_errors_are_shown_in_words(page):
    button(page, "Record").focus()
    page.context.clear_permissions()
    page.context.grant_permissions([])
    page.keyboard.press("Enter")
    expect(page.locator("#voice-error")).to_contain_text("The microphone is blocked.")

    with page.expect_response(lambda response: response.status == 400) as response:
        add_voice(page, "notes", {"name": "notes.wav", "mimeType": "audio/wav", "buffer": b"Not sound."})
    expect(page.locator("#voice-error")).to_have_text(response.value.json()["error"]["message"])
    expect(page.get_by_label("Name")).to_have_value("notes")

    page.route("**/speech", lambda route: route.fulfill(status=502, body="<h1>Bad Gateway</h1>"), times=1)
    button(page, "Speak").click()
    expect(page.locator("#speak-error")).to_have_text("The server answered with status 502.")
    page.context.set_offline(True)
    button(page, "Speak").click()
    expect(page.locator("#speak-error")).to_contain_text("The server can't be reached.")


def test_a_401_asks_for_the_key_and_the_request_is_then_made_again(blank, engine):
    with served(engine, api_key="sesame") as client:
        page = visit(blank, str(client.base_url))
        key = page.get_by_label("API key")
        expect(key).to_be_hidden()
        page.get_by_label("Text").fill("Hello.")
        button(page, "Speak").click()
        for words, typed in [("needs an API key", "wrong"), ("refused that API key", "clé"), ("ASCII", "sesame")]:
            expect(page.locator("#speak-error")).to_contain_text(words)
            expect(key).to_be_focused()
            page.keyboard.type(f"{typed}\n")
        expect(button(page, "Download")).to_be_enabled()
        expect(key).to_be_hidden()
        button(page, "Copy as curl").click()
        expect(page.locator("#curl")).to_contain_text("Bearer $COSYSERVE_API_KEY")
        assert "sesame" not in page.content()


def test_reads_that_split_a_sample_play_whole_and_without_a_gap(blank, scripted):
    url, writes = scripted
    page = visit(blank, url)
    samples = np.random.RandomState(0).randint(-32768, 32768, 9 * 24000).astype("<i2")
    data = samples.tobytes()
    button(page, "Speak").click()
    for start, end in itertools.pairwise([0, 1, 400_001, 400_002, 400_005, len(data)]):
        writes.put(data[start:end])
        wait_until(lambda end=end: sum(page.evaluate("tap.reads")) == end)
    writes.put(None)
    assert np.array_equal(downloaded(page)[1], samples)
    starts, lengths = np.array(page.evaluate("tap.started.map(({ when, samples }) => [when, samples.length])")).T
    assert np.diff(starts) * 24000 == pytest.approx(lengths[:-1], abs=1e-6)
    assert np.array_equal(played(page), samples)


@pytest.mark.parametrize("ending", [[ConnectionError()], [b"\0", None]], ids=["cut", "half a sample"])
def test_a_stream_that_breaks_off_is_an_error_and_not_a_file(blank, scripted, ending):
    url, writes = scripted
    page = visit(blank, url)
    button(page, "Speak").click()
    writes.put(bytes(400_000))
    expect(page.locator("#status")).to_have_text("Playing…")
    for item in ending:
        writes.put(item)
    expect(page.locator("#speak-error")).to_contain_text("broke off")
    expect(button(page, "Download")).to_be_disabled()
    assert page.evaluate("tap.sounding.size") == 0


def test_the_seed_and_skipped_text_are_shown_as_text(page):
    page.locator("#text").fill("Hello да <> нет.")
    button(page, "Speak").click()
    expect(page.locator("#told")).to_have_text(re.compile(r"The seed was \d+\. .* It left out: да <> нет$"))
    page.locator("#text").fill("Hello.")
    button(page, "Speak").click()
    expect(page.locator("#told")).to_have_text(re.compile(r"^The seed was \d+\.$"))
