"""Real Chromium for the page's tests, with a clip for a microphone and a tap on what it plays."""

import contextlib
import os
import shutil

import pytest

from tests.support import ROOT

CLIP = ROOT / "cosyserve" / "assets" / "voices" / "john.wav"
FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--use-fake-device-for-media-stream",
    f"--use-file-for-fake-audio-capture={CLIP}",
]

# Notes what the page gives Web Audio and reads from the network, and changes neither.
TAP = """
window.tap = { started: [], sounding: new Set(), reads: [], ended: false, tracks: [] };
const { start, stop } = AudioBufferSourceNode.prototype;
AudioBufferSourceNode.prototype.start = function (when) {
  const samples = this.buffer.getChannelData(0);
  tap.started.push({ when, samples });
  tap.context = this.context;
  tap.sounding.add(this);
  this.addEventListener("ended", () => tap.sounding.delete(this));
  start.call(this, when);
};
AudioBufferSourceNode.prototype.stop = function () {
  tap.sounding.delete(this);
  stop.call(this);
};
const { read } = ReadableStreamDefaultReader.prototype;
ReadableStreamDefaultReader.prototype.read = async function () {
  const result = await read.call(this);
  if (!(tap.ended = result.done)) tap.reads.push(result.value.length);
  return result;
};
const { getUserMedia } = MediaDevices.prototype;
MediaDevices.prototype.getUserMedia = async function (wanted) {
  const stream = await getUserMedia.call(this, wanted);
  tap.tracks.push(...stream.getTracks());
  return stream;
};
"""


@contextlib.contextmanager
def chromium():
    path = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
    if path is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("The page's tests need chromium on PATH.")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=path, args=FLAGS) as browser:
        yield browser


@contextlib.contextmanager
def tab(browser):
    """Fails if a script throws, or if the page breaks its own content policy."""
    with browser.new_context(permissions=["microphone", "clipboard-read", "clipboard-write"]) as context:
        page, faults = context.new_page(), []
        page.add_init_script(TAP)
        page.on("pageerror", faults.append)
        page.on("console", lambda note: "Content Security Policy" in note.text and faults.append(note.text))
        yield page
        assert not faults
