"""`cosyserve batch`, but for its scores, which `tests/online` has."""

import io
import json
import subprocess
import sys

import numpy as np
import pytest

from cosyserve import Engine
from cosyserve.audio.clips import read_wav
from cosyserve.batch.manifest import open_manifest
from cosyserve.cli.main import main
from cosyserve.scheduler.scheduler import Scheduler
from tests.serving import CLIP
from tests.support import SENTENCES, wait_until

COMMAND = ["batch", "rows.jsonl", "-o", "out", "--device", "cpu", "--dtype", "float32"]


@pytest.fixture(autouse=True)
def out(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "clip.wav").write_bytes(CLIP)
    return tmp_path / "out"


@pytest.fixture
def spoken(monkeypatch):
    texts, speak = [], Engine.speak
    monkeypatch.setattr(Engine, "speak", lambda self, text, **how: texts.append(text) or speak(self, text, **how))
    return texts


def write(out, rows):
    (out.parent / "rows.jsonl").write_text("".join(f"{json.dumps(row)}\n" for row in rows))


def entries(out):
    return [json.loads(line) for line in (out / "manifest.jsonl").read_bytes().splitlines()]


def files(out):
    return {path.name: path.read_bytes() for path in out.iterdir() if path.name != ".lock"}


def test_each_row_has_its_own_voice_and_a_seed_that_makes_it_again(out, engine):
    write(
        out,
        [
            {"text": "One да."},
            {"text": "Two.", "voice": "ljspeech", "seed": 3},
            {"text": "Three.", "ref_audio": "clip.wav"},
        ],
    )
    assert main([*COMMAND, "--voice", "john", "--speed", "1.2"]) == 0
    made, speakers = entries(out), [{"voice": "john"}, {"voice": "ljspeech"}, {"ref_audio": CLIP}]
    assert [entry["audio"] for entry in made] == ["00001.wav", "00002.wav", "00003.wav"]
    assert (made[0]["skipped"], made[1]["seed"]) == (["да"], 3)
    for entry, speaker in zip(made, speakers, strict=True):
        expected = engine.speak(entry["text"], seed=entry["seed"], speed=1.2, **speaker)
        assert np.abs(read_wav((out / entry["audio"]).read_bytes())[0] - expected.samples).max() < 1e-2
        assert entry["seconds"] == pytest.approx(expected.duration, abs=1e-3)


def test_rows_share_the_devices_steps_and_one_seed_gives_each_its_own(out, monkeypatch):
    widths, record = [], Scheduler.record_step
    monkeypatch.setattr(
        Scheduler, "record_step", lambda self, plan: widths.append(len(plan.work)) or record(self, plan)
    )
    write(out, [{"id": number, "text": SENTENCES[0]} for number in range(8)])
    assert main([*COMMAND, "--seed", "1", "--format", "flac"]) == 0
    seeds = {entry["audio"]: entry["seed"] for entry in entries(out)}
    assert max(widths) > 4
    assert len(set(seeds.values())) == 8
    write(out, [{"id": 5, "text": "Other."}])
    assert main([*COMMAND, "--seed", "1", "--format", "flac"]) == 0
    assert [entries(out)[0][key] for key in ("text", "seed")] == ["Other.", seeds["5.flac"]]


def test_bad_rows_are_reported_and_no_file_of_the_users_is_touched(out, caplog, capsys):
    out.mkdir()
    (out / "mine.wav").write_bytes(b"mine")
    (out / "link.wav").symlink_to(out.parent / "beyond.wav")
    bad = [{"voice": "nobody"}, {"ref_audio": "absent.wav"}, {"ref_audio": "a\0"}, {"speed": 9}, {"seed": 2**70}]
    bad += [{"id": "../UP"}, {"id": "mine"}, {"id": "link"}, {"text": "\ud800"}, {"text": ""}]
    bad += [{"ref_audio": "\ud83d.wav"}]
    write(out, [{"text": "Hi."} | row for row in ({"id": "../up"}, *bad, {"id": "last"})])
    assert main(COMMAND) == 1
    assert "11 of 13 rows failed" in capsys.readouterr().err
    assert sorted(record.args[0] for record in caplog.records if record.levelname == "ERROR") == list(range(2, 13))
    assert [entry["audio"] for entry in entries(out)] == ["%2E.%2Fup.wav", "last.wav"]
    assert (out / "mine.wav").read_bytes() == b"mine"
    assert sorted(path.name for path in out.parent.iterdir()) == ["clip.wav", "out", "rows.jsonl"]


def test_a_second_run_makes_only_what_is_missing_or_changed(out, spoken):
    rows = [{"id": name, "text": f"{name}."} for name in ("Kept", "Gone", "Also", "Edited", "Dropped")]
    write(out, rows)
    assert main(COMMAND) == 0
    before = files(out)
    (out / "manifest.jsonl").write_bytes(before["manifest.jsonl"].rstrip())  # as some editors save it
    assert main([*COMMAND, "--cache-gb", "1"]) == 0
    assert (len(spoken), files(out)) == (5, before)
    (out / "Gone.wav").unlink()
    (out / "Also.wav").unlink()
    (out / "manifest.jsonl").write_bytes(before["manifest.jsonl"] + b'{"format": 1, "aud')
    write(out, [*rows[:3], {"id": "Edited", "text": "New."}])
    assert main(COMMAND) == 0
    assert sorted(spoken[5:]) == ["Also.", "Gone.", "New."]
    assert [entry["id"] for entry in entries(out)] == [row["id"] for row in rows]
    assert all(files(out)[name] == before[name] for name in ("Kept.wav", "Dropped.wav"))
    assert main([*COMMAND, "--flow-steps", "1"]) == 0
    assert len(spoken) == 12


def test_no_take_is_lost_to_an_edit_another_file_of_rows_or_a_row_that_fails(out, caplog):
    rows = [{"id": name, "text": "Hi."} for name in ("trimmed", "clip", "failing", "other")]
    write(out, rows)
    assert main(COMMAND) == 0
    (out / "trimmed.wav").write_bytes(CLIP)
    before = files(out)
    rows[1:] = [rows[1] | {"text": "New."}, rows[2] | {"voice": "nobody"}, rows[3]]
    write(out, [*rows, {"id": "bad", "text": "Hi.", "ref_audio": "out/clip.wav", "speed": 9}])
    assert main(COMMAND) == 1
    (out.parent / "more.lst").write_text("other|Something else.")
    assert main(["batch", "more.lst", *COMMAND[2:]]) == 1
    errors = " ".join(record.getMessage() for record in caplog.records if record.levelname == "ERROR")
    for cause in ("has been changed", "also a row's clip", "failing.wav is still the earlier", "from 'rows.jsonl'"):
        assert cause in errors
    after = files(out)
    assert sorted(after.pop("manifest.jsonl").splitlines()) == sorted(before.pop("manifest.jsonl").splitlines())
    assert after == before


def test_a_finished_take_can_be_a_later_rows_clip_and_any_name_can_be_printed(out, monkeypatch):
    monkeypatch.setattr(sys, "stdout", stdout := io.TextIOWrapper(io.BytesIO(), "ascii", write_through=True))
    rows, command = [{"id": "a", "text": SENTENCES[0]}], [*COMMAND, "-o", "é"]
    write(out, rows)
    assert main(command) == 0
    write(out, [*rows, {"text": "More.", "ref_audio": "é/a.wav"}])
    assert main(command) == 0
    assert b"2 of 2 spoken" in stdout.buffer.getvalue()


def test_it_resumes_after_a_kill(out, spoken):
    write(out, [{"text": text} for text in SENTENCES[:24]])
    with subprocess.Popen([sys.executable, "-m", "cosyserve", *COMMAND]) as process:
        wait_until(lambda: any(out.glob("*.wav")))
        process.kill()
    made = {name: data for name, data in files(out).items() if name.endswith(".wav")}
    assert main(COMMAND) == 0
    assert 0 < len(spoken) == 24 - len(made)
    assert made.items() <= files(out).items()
    assert files(out).keys() == {"manifest.jsonl", *(entry["audio"] for entry in entries(out))}


@pytest.mark.parametrize(
    ("manifest", "flags", "named"),
    [
        (b'{"audio": "a.wav", "text": "A data set."}', [], "isn't a batch's"),
        (b'{"format": 2}\n', [], "Upgrade"),
        (b"", ["--voice", "nobody"], "no voice 'nobody'"),
        (b"", ["--whisper", "a/b"], "--score"),
        (b"", ["-o", "clip.wav"], "is a file"),
        (b"", ["--ref-text", "Hi."], "--ref-audio"),
        (b"", ["--format", "mp3", "--sample-rate", "9000"], "9000"),
        (b"", ["--score"], "pip install 'cosyserve[score]'"),
    ],
)
def test_what_would_fail_every_row_is_one_error(out, capsys, monkeypatch, spoken, manifest, flags, named):
    monkeypatch.setitem(sys.modules, "speechmos.dnsmos", None)
    out.mkdir()
    (out / "manifest.jsonl").write_bytes(manifest)
    write(out, [{"text": "Hi."}])
    assert main([*COMMAND, *flags]) == 1
    assert named in capsys.readouterr().err
    assert (spoken, files(out)) == ([], {"manifest.jsonl": manifest})


def test_two_batches_cant_share_a_folder(out, capsys):
    write(out, [{"text": "Hi."}])
    with open_manifest(out):
        assert main(COMMAND) == 1
    assert "Another batch" in capsys.readouterr().err
