"""A signal that ends the process leaves the old file, and no draft."""

import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from cosyserve import InvalidRequestError
from cosyserve.files import replacing
from tests.serving import FLAGS, LONG
from tests.support import ROOT, wait_until

WRITER = """
import pathlib, signal, sys
from cosyserve.files import replacing
signal.signal(int(sys.argv[2]), signal.SIG_DFL)
with replacing(pathlib.Path(sys.argv[1]), "draft.tmp") as file:
    file.write(b"new")
    signal.raise_signal(int(sys.argv[2]))
"""


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_sigterm_during_say_leaves_no_draft_of_the_audio_or_the_subtitles(tmp_path):
    (tmp_path / "a.wav").write_bytes(b"old")
    outputs = ["-o", tmp_path / "a.wav", "--subtitles", tmp_path / "a.srt"]
    with subprocess.Popen([sys.executable, "-m", "cosyserve", "say", LONG, *outputs, *FLAGS], cwd=ROOT) as process:
        wait_until(lambda: len(list(tmp_path.glob(".*.tmp"))) == 2)
        process.terminate()
    assert (process.returncode, contents(tmp_path)) == (-signal.SIGTERM, {"a.wav": b"old"})


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP])
def test_any_writer_removes_its_draft_and_still_dies_of_the_signal(tmp_path, number):
    (tmp_path / "a").write_bytes(b"old")
    status = subprocess.call([sys.executable, "-c", WRITER, tmp_path / "a", str(int(number))], cwd=ROOT)
    assert (status, contents(tmp_path)) == (-number, {"a": b"old"})


def test_a_programs_own_handling_of_signals_is_left_as_it_is(tmp_path):
    def write(name, number=None):
        with replacing(tmp_path / name) as file:
            file.write(b"new")
            if number:
                signal.raise_signal(number)

    heard, before = [], signal.getsignal(signal.SIGTERM)
    write("plain")
    assert signal.getsignal(signal.SIGTERM) is before
    with ThreadPoolExecutor(1) as pool:
        pool.submit(write, "on a thread").result()
    try:
        for name, handler in (("handled", lambda number, _: heard.append(number)), ("ignored", signal.SIG_IGN)):
            signal.signal(signal.SIGTERM, handler)
            write(name, signal.SIGTERM)
    finally:
        signal.signal(signal.SIGTERM, before)
    assert heard == [signal.SIGTERM]
    assert contents(tmp_path) == dict.fromkeys(("plain", "on a thread", "handled", "ignored"), b"new")


def test_an_unknown_users_home_is_a_path_that_isnt_there(engine):
    for call in (engine.convert, engine.import_voices):
        with pytest.raises(InvalidRequestError, match="No such file"):
            call("~nouser/x.wav")
    with pytest.raises(FileNotFoundError):
        engine.speak("Hi.").save("~nouser/x.wav")
