"""The docs' examples run as written, in each page's order, in a folder that holds `clip.wav`.

That is every Python block, every shell block that calls curl, and every one made only of cosyserve's own short
commands. `<!-- not run: the reason -->` on the line above a block excuses it.
"""

import ast
import asyncio
import inspect
import re
import shlex
import shutil
import subprocess
import textwrap

import httpx
import pytest

from cosyserve import Engine
from cosyserve.cli.main import main
from tests.support import ROOT

ADDRESS = "127.0.0.1:8000"
BLOCK = re.compile(r"(<!-- not run: \S.*-->\s*)?^ *```(\w*)\n((?s:.*?))^ *```$", re.MULTILINE)
COMMANDS = [["cosyserve", name] for name in ("say", "normalize", "voices", "convert")]


def commands(source):
    return [words for line in source.replace("\\\n", " ").splitlines() if (words := shlex.split(line, comments=True))]


def examples(markdown):
    """(kind, line number, source) of each block that is run."""
    found = []
    for match in BLOCK.finditer(markdown):
        excuse, language, source = match[1], match[2], textwrap.dedent(match[3])
        line = markdown.count("\n", 0, match.start(3))
        if excuse or language not in ("python", "sh", "bash"):
            continue
        if language == "python":
            found.append(("python", line, source))
        elif re.search(r"\bcurl\s", source):
            found.append(("curl", line, source))
        elif source.startswith("cosyserve ") and all(words[:2] in COMMANDS for words in commands(source)):
            found.append(("cosyserve", line, source))
    return found


def run_page(path, address):
    names = {"__name__": "__main__"}
    try:
        for kind, line, written in examples(path.read_text()):
            source, place = written.replace(ADDRESS, address), f"{path.name}:{line}"
            if kind == "python":
                code = compile("\n" * line + source, path, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
                if inspect.iscoroutine(result := eval(code, names)):
                    asyncio.run(result)
            elif kind == "curl":
                assert ADDRESS in written, f"{place} must call {ADDRESS}, or be marked as not run"
                script = f'curl() {{ command curl --fail --noproxy "*" "$@"; }}\n{source}'
                done = subprocess.run(["bash", "-eo", "pipefail", "-c", script], capture_output=True, check=False)
                assert done.returncode == 0, f"{place}: {done.stderr.decode()}"
            else:
                for words in commands(source):
                    assert main(words[1:]) == 0, f"{place}: {shlex.join(words)}"
    finally:
        for value in names.values():
            if isinstance(value, Engine):
                value.close()


@pytest.fixture
def address(server, tmp_path, monkeypatch):
    """Each page starts with no added voice, and leaves none on the shared server."""

    def voices():
        return {voice["id"] for voice in client.get("/v1/audio/voices").json()["voices"]}

    shutil.copy(ROOT / "cosyserve/assets/voices/john.wav", tmp_path / "clip.wav")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with httpx.Client(base_url=server.url, trust_env=False) as client:
        before = voices()
        yield server.url.removeprefix("http://")
        for name in voices() - before:
            client.delete(f"/v1/audio/voices/{name}").raise_for_status()


PAGES = [path for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if examples(path.read_text())]


@pytest.mark.parametrize("path", PAGES, ids=lambda path: path.name)
def test_a_pages_examples_run(path, address):
    run_page(path, address)


def test_the_readmes_examples_are_found():
    assert {kind for kind, _, _ in examples((ROOT / "README.md").read_text())} >= {"python", "curl"}


@pytest.mark.parametrize(
    ("block", "error"),
    [
        ("```python\nimport asyncio\nawait asyncio.sleep(0)\n1 / 0\n```", ZeroDivisionError),
        (f"  ```sh\n  curl http://{ADDRESS}/absent | cat\n  true\n  ```", AssertionError),
        ("```sh\ncosyserve say Hi. \\\n  -o out.txt  # a comment\n```", AssertionError),
    ],
    ids=["python", "curl", "cosyserve"],
)
def test_a_wrong_example_fails_unless_it_is_excused(address, tmp_path, block, error):
    path = tmp_path / "page.md"
    path.write_text(f"```\nplain\n```\n\n{block}\n")
    with pytest.raises(error):
        run_page(path, address)
    assert examples(f"<!-- not run: it is wrong -->\n{block}\n") == []
