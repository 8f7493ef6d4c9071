"""The notebook runs in a real kernel, and the LLM example speaks a chat endpoint's stream."""

import base64
import json
import re
import runpy
import sys
import threading
import wave
from http.server import BaseHTTPRequestHandler, HTTPServer

import nbformat
import numpy as np
import pytest
from nbclient import NotebookClient

from tests.support import ROOT, record_calls, wait_until

NOTEBOOK = ROOT / "examples" / "voice_demo.ipynb"
SCRIPT = ROOT / "examples" / "speak_llm.py"


def test_the_notebook_is_stored_without_outputs():
    notebook = nbformat.read(NOTEBOOK, 4)
    nbformat.validate(notebook)
    assert not any(cell.get("outputs") or cell.get("execution_count") for cell in notebook.cells)


def test_the_notebook_runs_shows_each_thing_once_and_stores_no_voice(tmp_path, monkeypatch):
    for name, value in {"XDG_DATA_HOME": tmp_path / "data", "IPYTHONDIR": tmp_path, "PYTHONPATH": ROOT}.items():
        monkeypatch.setenv(name, str(value))
    notebook = nbformat.read(NOTEBOOK, 4)
    NotebookClient(notebook, timeout=300, resources={"metadata": {"path": tmp_path}}).execute()

    shown = {
        cell.id: [output.data for output in cell.get("outputs", []) if "data" in output] for cell in notebook.cells
    }
    sounds = {
        name: [
            base64.b64decode(re.search('base64,(.*?)"', data["text/html"])[1])
            for data in outputs
            if "text/html" in data
        ]
        for name, outputs in shown.items()
    }
    players = {name: len(found) for name, found in sounds.items() if found}
    assert players == {"speak": 1, "words": 1, "compare": 2, "clone": 1, "stream": 1, "sampling": 2}
    assert notebook.cells[1].id == "speak"  # the first screen has sound
    assert all(len(set(sounds[name])) > 1 for name in ("compare", "sampling"))
    plots = {name: count for name, outputs in shown.items() if (count := sum("image/png" in data for data in outputs))}
    assert plots == {"plot": 1, "stream": 1}
    assert all(np.frombuffer(wav[44:], "<i2").std() > 300 for found in sounds.values() for wav in found)
    assert (tmp_path / "order.wav").read_bytes() == sounds["words"][0]
    (timed,) = (cell for cell in notebook.cells if cell.id == "words")
    printed = "".join(output.get("text", "") for output in timed.outputs)
    assert " ".join(re.findall(r"\d s  (.+)", printed)) == "It costs $3.50 today. Shall I order it?"
    assert not [path for path in (tmp_path / "data").rglob("*") if path.is_file()]


@pytest.fixture
def run_script(tmp_path, monkeypatch):
    def run(*arguments):
        monkeypatch.setattr(sys, "argv", [str(SCRIPT), *arguments])
        runpy.run_path(str(SCRIPT), run_name="__main__")

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    return run


def test_the_llm_example_needs_no_endpoint(run_script):
    run_script()
    with wave.open("reply.wav") as file:
        assert 3 < file.getnframes() / file.getframerate() < 10


def test_the_llm_example_speaks_before_the_reply_ends(run_script, monkeypatch, capsysbinary):
    written, asked, spoke_early = record_calls(monkeypatch, sys.stdout.buffer, "write", len), [], []

    class Chat(BaseHTTPRequestHandler):
        def do_POST(self):
            asked.append((self.path, json.loads(self.rfile.read(int(self.headers["content-length"])))["messages"]))
            self.send_response(200)
            self.send_header("content-type", "text/event-stream")
            self.end_headers()
            self.send_fragments(None, "Good eve", "ning to all of you", ". Please come")
            wait_until(lambda: written)
            spoke_early.append(True)
            self.send_fragments(" in.")
            self.wfile.write(b"data: [DONE]\n\n")

        def send_fragments(self, *fragments):
            for content in fragments:
                self.wfile.write(f"data: {json.dumps({'choices': [{'delta': {'content': content}}]})}\n\n".encode())

    with HTTPServer(("127.0.0.1", 0), Chat) as chat:
        threading.Thread(target=chat.handle_request, daemon=True).start()
        run_script("Greet us.", "--url", f"http://127.0.0.1:{chat.server_port}/v1", "-o", "-")
    samples, log = capsysbinary.readouterr()
    assert asked == [("/v1/chat/completions", [{"role": "user", "content": "Greet us."}])]
    assert spoke_early
    assert b"Good evening to all of you. Please come in." in log
    assert 1.5 < len(samples) / 48000 < 6
