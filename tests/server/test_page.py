"""The page in real Chromium: against a real server process, and against a scripted one for a network's faults."""

import asyncio
import base64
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
from tests.serving import events, served
from tests.support import DATA, wait_until

LONG = " ".join((DATA / "sentences.txt").read_text().splitlines() * 2)
TRANSCRIPT = "The morning light came slowly over the harbor, and the boats went out."
MARKUP = "<img src=x onerror=alert(1)> & <b>Ada"
PHONE = {"width": 375, "height": 667}
MODEL = {"id": MARKUP, "modes": ["instructions"], "languages": None, "clones": True, "notice": ""}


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
    app.get("/tts/v1/models")(lambda: {"data": [MODEL]})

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


@pytest.fixture(scope="module")
def keyed(engine):
    with served(engine, api_key="sesame") as client:
        client.headers["authorization"] = "Bearer sesame"
        yield client


def event(kind, **fields):
    return f"data: {json.dumps({'type': kind, **fields}, ensure_ascii=False)}\n\n".encode()


def delta(data):
    return event("speech.audio.delta", audio=base64.b64encode(data).decode())


def store(client, name, **form):
    """As another user of the server."""
    answer = client.post("/v1/audio/voices", data={"name": name, **form}, files={"audio_sample": CLIP.read_bytes()})
    return answer.raise_for_status().json()["id"]


def visit(page, url):
    page.goto(url)
    expect(page.locator("#model")).to_be_visible()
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


def open_voice_form(page):
    """The starter can't clone, so it is folded away."""
    if not button(page, "Upload").is_visible():
        page.get_by_text("Store a clip anyway").click()


def add_voice(page, name, clip=CLIP):
    open_voice_form(page)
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
    page.keyboard.press("Tab")  # the link to /docs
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
    expect(page.locator("#copied")).to_have_text("Copied.")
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
    page.get_by_label("Seed").fill("1")  # a take with no fault
    button(page, "Speak").click()
    expect(page.locator("#status")).to_have_text("Done.")
    assert len(downloaded(page)[1]) < 2 * 24000
    wait_until(lambda: re.search(rf"id={response.value.headers['x-request-id']} .*outcome=hung_up", server.log()))


def test_an_upload_makes_a_voice_whose_name_stays_text_and_fits_a_phone(page, client):
    name = MARKUP + "W" * 24
    page.set_viewport_size({"width": 320, "height": 640})
    open_voice_form(page)
    page.get_by_label("Transcript").fill(TRANSCRIPT)
    add_voice(page, name)
    expect(page.locator("#voice-status")).to_contain_text(f"“{name}”, but this model can't clone it.")
    expect(page.locator("#voice option:checked")).to_have_text(name)
    expect(page.locator("#added")).to_contain_text(name)
    path = f"/v1/audio/voices/{page.locator('#voice').input_value()}"
    assert client.get(path).json()["transcript"] == TRANSCRIPT

    page.get_by_label("Text").fill("Hello.")
    button(page, "Speak").click()
    expect(button(page, "Download")).to_be_enabled()
    expect(page.locator("#told")).to_have_text(f"This model can't clone, so this is its own voice, not “{name}”.")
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
    expect(page.locator("#curl")).to_be_hidden()
    assert client.get(path).status_code == 404


def test_a_recording_makes_a_voice_and_frees_the_microphone(page, client):
    open_voice_form(page)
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


def test_errors_are_shown_in_words_and_go_when_they_are_old(page):
    open_voice_form(page)
    button(page, "Record").focus()
    page.context.clear_permissions()
    page.context.grant_permissions([])
    page.keyboard.press("Enter")
    expect(page.locator("#voice-error")).to_contain_text("The microphone is blocked.")

    with page.expect_response(lambda response: response.status == 400) as response:
        add_voice(page, "notes", {"name": "notes.wav", "mimeType": "audio/wav", "buffer": b"Not sound."})
    expect(page.locator("#voice-error")).to_have_text(response.value.json()["error"]["message"])
    expect(page.get_by_label("Name")).to_have_value("notes")

    page.get_by_label("Text").fill(" \n ")
    button(page, "Speak").click()
    expect(page.locator("#speak-error")).to_have_text("Type some text first.")
    expect(page.locator("#status")).to_be_empty()
    expect(page.locator("#voice-error")).to_be_empty()
    page.get_by_label("Text").fill("🙂")
    expect(page.locator("#speak-error")).to_be_empty()
    button(page, "Speak").click()
    expect(page.locator("#status")).to_have_text("There were no words to speak.")

    page.route("**/speech", lambda route: route.fulfill(status=502, body="<h1>Bad Gateway</h1>"), times=1)
    button(page, "Speak").click()
    expect(page.locator("#speak-error")).to_have_text("The server answered with status 502.")
    page.context.set_offline(True)
    button(page, "Speak").click()
    expect(page.locator("#speak-error")).to_contain_text("The server can't be reached.")


def test_a_401_asks_for_the_key_in_sight_on_a_phone_and_its_button_then_speaks(blank, keyed):
    blank.set_viewport_size({"width": 320, "height": 480})
    page = visit(blank, str(keyed.base_url))
    key = page.get_by_label("API key")
    expect(key).to_be_hidden()
    page.get_by_label("Text").fill("Hello.")
    button(page, "Copy as curl").click()
    expect(page.locator("#curl-key")).to_be_visible()
    button(page, "Speak").click()
    for words, typed in [("needs an API key", "wrong"), ("refused that API key", "clé"), ("ASCII", "sesame")]:
        expect(page.locator("#key-error")).to_contain_text(words)
        expect(page.locator("#key-error")).to_be_in_viewport(ratio=0.99)
        expect(page.locator("#use-key")).to_have_text("Use this key and speak")
        expect(key).to_be_focused()
        page.keyboard.type(f"{typed}\n")
    expect(button(page, "Download")).to_be_enabled()
    expect(key).to_be_hidden()
    expect(page.locator("#curl")).to_be_hidden()
    button(page, "Copy as curl").click()
    assert "sesame" not in page.content()

    script = ["bash", "-c", f'curl() {{ printf %s "$4"; }}\n{page.locator("#curl").text_content()}']
    assert subprocess.check_output(script, env={"COSYSERVE_API_KEY": "k"}) == b"Authorization: Bearer k"
    unset = subprocess.run(script, env={}, capture_output=True, text=True, check=False)
    assert (unset.stdout, "COSYSERVE_API_KEY: set it to your API key" in unset.stderr) == ("", True)


def test_what_was_refused_for_want_of_a_key_is_not_done_later(blank, keyed):
    kept, sent = store(keyed, "Kept"), []
    blank.set_viewport_size(PHONE)
    page = visit(blank, str(keyed.base_url))
    page.on("dialog", lambda dialog: dialog.accept())
    button(page, "Speak").click()
    expect(page.locator("#key-error")).to_be_visible()
    add_voice(page, "Unwanted")
    expect(page.locator("#voice-error")).to_contain_text("The voice was not added.")
    expect(page.locator("#key-error")).to_contain_text("The voice was not added.")
    button(page, "Delete Kept").click()
    expect(page.locator("#voice-error")).to_contain_text("“Kept” was not deleted.")
    expect(page.locator("#use-key")).to_have_text("Use this key")
    page.keyboard.type("wrong\n")
    expect(page.locator("#key-error")).to_have_text("The server refused that API key. “Kept” was not deleted.")
    expect(page.locator("#key-error")).to_be_in_viewport(ratio=0.99)

    page.on("request", lambda request: request.method == "GET" or sent.append(request.method))
    with page.expect_response("**/voices"):
        page.keyboard.type("sesame\n")
    expect(page.locator("#voice-error")).to_have_text("“Kept” was not deleted. Press Delete again.")
    expect(page.locator("#voice-error")).to_be_in_viewport(ratio=0.99)
    expect(page.locator("#voice-error")).to_be_focused()
    assert (sent, kept in voices(keyed)) == ([], True)
    button(page, "Delete Kept").click()
    expect(page.locator("#voice-status")).to_have_text("Deleted “Kept”.")
    expect(page.locator("#voice-error")).to_be_empty()
    assert (sent, kept in voices(keyed)) == (["DELETE"], False)


def test_it_keeps_up_with_other_peoples_voices_and_replaces_one_only_if_told_to(page, client):
    others = page.locator("#added bdi").all_text_contents()  # which other tests have left
    open_voice_form(page)
    path = f"/v1/audio/voices/{store(client, 'Ada', transcript=TRANSCRIPT)}"
    page.once("dialog", lambda dialog: dialog.dismiss())
    add_voice(page, "ada")
    expect(page.locator("#voice-status")).to_contain_text("Nothing was added")
    assert client.get(path).json()["transcript"] == TRANSCRIPT
    page.once("dialog", lambda dialog: dialog.accept())
    button(page, "Add voice").click()
    expect(page.locator("#voice option:checked")).to_have_text("ada")
    assert client.get(path).json()["transcript"] is None

    client.delete(path).raise_for_status()
    page.route("**/voices", lambda route: route.abort(), times=1)  # so that the server's own words stay
    with page.expect_event("requestfailed"):
        button(page, "Speak").click()
    expect(page.locator("#speak-error")).to_contain_text("There is no voice “ada”.")
    button(page, "Speak").click()
    expect(page.locator("#speak-error")).to_have_text("The voice “ada” was deleted, so “ljspeech” is selected.")
    expect(page.locator("#added bdi")).to_have_text(others)

    other = store(client, "Bo")
    page.evaluate("dispatchEvent(new Event('focus'))")
    expect(page.locator("#added")).to_contain_text("Bo")
    client.delete(f"/v1/audio/voices/{other}").raise_for_status()
    page.once("dialog", lambda dialog: dialog.accept())
    button(page, "Delete Bo").click()
    expect(page.locator("#voice-status")).to_have_text("“Bo” had already been deleted.")
    expect(page.locator("#added bdi")).to_have_text(others)

    with page.expect_response("**/voices"):
        page.locator("#voice").focus()
    for name, reopen in (("Cy", page.locator("#voice").click), ("Di", lambda: page.keyboard.press("Space"))):
        store(client, name)
        reopen()
        expect(page.locator("#voice")).to_contain_text(name)
        page.keyboard.press("Escape")


def test_words_light_up_in_time_and_the_seed_and_subtitles_are_the_takes(page, client):
    text = '<speak>🙂🙂 Good <break time="300ms"/>🙂 morning, <sub alias="doctor">Dr</sub> Smith.</speak>'
    page.get_by_label("Text").fill(text)
    page.get_by_label("Speed").fill("0.8")
    page.set_viewport_size(PHONE)
    with page.expect_request("**/speech") as first:
        button(page, "Speak").click()
    for part in ("#words", "#stop"):
        expect(page.locator(part)).to_be_in_viewport(ratio=0.99)
    name, samples = downloaded(page)
    with page.expect_download() as download:
        button(page, "Subtitles").click()
    seed = int(page.locator("#take-seed").text_content())
    again = events(client.post("/v1/audio/speech", json=first.value.post_data_json | {"seed": seed}).iter_lines())
    assert b"".join(base64.b64decode(one.get("audio", "")) for one in again) == samples.tobytes()
    cues = download.value.path().read_text()
    assert (name, download.value.suggested_filename) == ("speech.wav", "speech.srt")
    assert cues == "".join(one["text"] for one in again if one["type"] == "speech.subtitles")
    assert re.match(r"1\n00:00:00,\d+ --> .*\nGood.*Smith", cues, re.DOTALL)

    page.evaluate("Object.defineProperty(tap.context, 'currentTime', { get: () => window.now ?? 1000 })")
    button(page, "Replay").click()  # on the test's clock, so that a busy machine misses no word
    words = [word for one in again for word in one.get("words", ())]
    for word, written in zip(words, ["Good", "morning,", "Dr", "Smith."], strict=True):
        page.evaluate("(seconds) => (window.now = 1000.06 + seconds)", (word["start"] + word["end"]) / 2)
        expect(page.locator("#words mark")).to_have_text([written])
    assert page.locator("#words").text_content() == text
    button(page, "Stop").click()
    expect(page.locator("#words mark")).to_have_count(0)

    page.route("**/speech", lambda route: route.fulfill(status=429), times=1)
    for refused, complaint in ((" ", "Type some text first."), ("Hello.", "status 429")):
        page.get_by_label("Text").fill(refused)
        button(page, "Speak").click()
        expect(page.locator("#speak-error")).to_contain_text(complaint)
        assert page.locator("#words").text_content() == text
        assert np.array_equal(downloaded(page)[1], samples)

    page.get_by_label("Text").fill(text)
    button(page, "Keep seed").click()
    with page.expect_request("**/speech") as second:
        button(page, "Speak").click()
    assert second.value.post_data_json == first.value.post_data_json | {"seed": seed}


def test_a_model_with_no_limits_is_offered_whole_a_long_text_is_followed_and_a_failure_named(blank, scripted):
    url, writes = scripted
    page = visit(blank, url)
    expect(page.locator("#model")).to_have_text(f"Model {MARKUP}")
    expect(button(page, "Upload")).to_be_visible()
    expect(page.locator("#no-cloning")).to_be_hidden()
    page.get_by_text("Instructions").click()
    page.get_by_label("How to say it").fill("Softly.")
    page.get_by_label("Text").fill("near " * 1000 + "far" + " later" * 1000)
    with page.expect_request("**/speech") as request:
        button(page, "Speak").click()
    assert request.value.post_data_json["instructions"] == "Softly."
    word = {"start": 0, "end": 60, "text_start": 5000, "text_end": 5003}
    writes.put(event("speech.words", words=[word]) + delta(bytes(48_000)) * 30)
    page.locator("#words").scroll_into_view_if_needed()
    expect(page.locator("#words mark")).to_have_text("far")
    expect(page.locator("#words mark")).to_be_in_viewport()
    assert len(page.locator("#words").text_content()) < 3000
    writes.put(event("error", error={"message": "The LM gave NaN."}))
    writes.put(None)
    expect(page.locator("#speak-error")).to_have_text("The audio broke off before its end. The LM gave NaN.")


def test_faults_are_named_and_go_with_their_take(blank, scripted):
    url, writes = scripted
    page = visit(blank, url)
    page.set_viewport_size(PHONE)
    faults = [{"kind": kind, "text": "<b>no"} for kind in ("skipped", "repeated", "run_on")]
    named = "skipped “<b>no”; repeated “<b>no”; ran on after “<b>no”; skipped “<b>no”; repeated “<b>no”; 1 more"
    cut = "The model ran into its limit of tokens, so some of the text may be cut off."
    for found, reason, status, told in (
        (faults, "stop", "Not spoken as written.", f"The model lost its place: {named}. Another seed may do better."),
        ([], "length", "Not spoken as written.", cut),
        ([], "stop", "Done.", ""),
    ):
        button(page, "Speak").click()
        words = event("speech.words", words=[{"start": 0, "end": 0}], faults=found)
        writes.put(words * 2 + delta(bytes(480)) + event("speech.audio.done", finish_reason=reason))
        writes.put(None)
        expect(page.locator("#status")).to_have_text(status)
        expect(page.locator("#told")).to_have_text(told)
        expect(page.locator("#words")).to_be_in_viewport(ratio=0.99)


def test_the_docs_are_drawn_with_no_key_and_from_this_server_alone(blank, keyed):
    asked, statuses = [], set()
    blank.on("request", lambda request: asked.append(request.url))
    blank.on("response", lambda response: statuses.add(response.status))
    blank.goto(f"{keyed.base_url}/docs")
    expect(blank.locator('[data-path="/v1/audio/speech"]')).to_be_visible()
    expect(button(blank, "Authorize")).to_be_visible()
    asked.append(blank.evaluate("document.querySelector('link[rel~=icon]').href"))
    assert [url for url in asked if not url.startswith((f"{keyed.base_url}/", "data:"))] == []
    assert (statuses, keyed.get(asked[-1]).status_code) == ({200}, 200)
    assert keyed.get("/static/docs/redoc.standalone.js").status_code == 404


def test_reads_that_split_an_event_play_whole_and_without_a_gap(blank, scripted):
    url, writes = scripted
    page = visit(blank, url)
    samples = np.random.RandomState(0).randint(-32768, 32768, 9 * 24000).astype("<i2")
    data = b"".join(delta(part.tobytes()) for part in np.split(samples, [200_000, 200_001])) + event(
        "speech.audio.done"
    )
    button(page, "Speak").click()
    for start, end in itertools.pairwise([0, 1, 400_001, data.index(b"\n") + 1, data.index(b"\n") + 5, len(data)]):
        writes.put(data[start:end])
        wait_until(lambda end=end: sum(page.evaluate("tap.reads")) == end)
    writes.put(None)
    assert np.array_equal(downloaded(page)[1], samples)
    starts, lengths = np.array(page.evaluate("tap.started.map(({ when, samples }) => [when, samples.length])")).T
    assert np.diff(starts) * 24000 == pytest.approx(lengths[:-1], abs=1e-6)
    assert np.array_equal(played(page), samples)


@pytest.mark.parametrize("ending", [[ConnectionError()], [b'data: {"ty', None]], ids=["cut", "half an event"])
def test_a_stream_that_breaks_off_is_an_error_and_not_a_file(blank, scripted, ending):
    url, writes = scripted
    page = visit(blank, url)
    button(page, "Speak").click()
    writes.put(delta(bytes(400_000)))
    expect(page.locator("#status")).to_have_text("Playing…")
    for item in ending:
        writes.put(item)
    expect(page.locator("#speak-error")).to_contain_text("broke off")
    expect(button(page, "Download")).to_be_disabled()
    assert page.evaluate("tap.sounding.size") == 0


def test_the_starters_limits_and_skipped_text_are_shown_as_text(page):
    expect(page.locator("#model")).to_contain_text("Model starter English only · no cloning · no instructions")
    expect(page.locator("#model-notice")).to_contain_text("--model cosyvoice3")
    expect(page.locator("#manner")).to_be_hidden()
    expect(button(page, "Upload")).to_be_hidden()
    page.locator("#text").fill("Hello да <> нет.")
    button(page, "Speak").click()
    expect(page.locator("#told")).to_have_text(re.compile(r"It left out: да <> нет$"))
    expect(page.locator("#status")).to_have_text("Some text was not spoken.")
    page.locator("#text").fill("Hello.")
    button(page, "Speak").click()
    expect(page.locator("#take-seed")).to_have_text(re.compile(r"^\d+$"))
    expect(page.locator("#told")).to_be_empty()
