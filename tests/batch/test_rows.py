"""A batch's file, in each format and as people save it."""

from pathlib import Path

import pytest

from cosyserve.batch.manifest import file_name
from cosyserve.batch.rows import BadRow, read_rows
from cosyserve.errors import InvalidRequestError

FOLDER = Path("/data")
ROWS = [("a", 'Yes, "sir".', {"voice": "john", "seed": 7, "speed": 1.5}), ("00002", "No.", {})]


def read(text, name):
    rows = read_rows(text, FOLDER / name)
    return [row if isinstance(row, BadRow) else (row.id, row.text, row.options) for row in rows]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.csv", 'id,text,voice,seed,speed\na,"Yes, ""sir"".",john,7,1.5\n,No.\n'),
        (
            "a.CSV",
            'sep=;\r\nText\r\n;;\r\n"ID";" Text ";Voice;Seed;Speed;\r\n\r\na;Yes, "sir".;john;7.0;1,5;\r\n;No.;;;;',
        ),
        ("a.csv", ',id, text, voice, seed, speed\r0,a, "Yes, ""sir"".", john, 7, 1.5\r1,,No.,,,\r,,,,,\r'),
        ("a.csv", 'id|text|voice|seed|speed\na|Yes, "sir".|john|7|1.5\nid|text|voice|seed|speed\n|No.\n'),
        ("a.txt", 'utt\tinput\tvoice\tseed\tspeed\na\tYes, "sir".\tjohn\t7\t1.5\n\tNo.\n'),
        (
            "a.jsonl",
            '{"id":"a","text":"Yes, \\"sir\\".","voice":"john","seed":7,"speed":1.5}\n\n{"text":"No.","id":null}',
        ),
        (
            "a",
            '{"ID":"a","Text":"Yes, \\"sir\\". ","voice":"john","seed":"7","speed":"1.5"}\r\n{"text":"No.","seed":""}',
        ),
    ],
)
def test_every_way_to_save_the_rows_gives_the_same(name, text, caplog):
    assert read(text, name) == ROWS
    assert not caplog.text


def test_plain_lines_and_a_lone_column_keep_their_separators():
    expected = [("00001", "One, two; three | four", {}), ("00002", "a\u2028b", {})]
    assert read("\n One, two; three | four\r\n\r\na\u2028b", "a.txt") == expected
    assert read('text\nOne, two; three | four\n"a\u2028b"\n', "a.csv") == expected
    assert read("Text\nMore.", "a.txt") == [("00001", "Text", {}), ("00002", "More.", {})]


def test_seed_tts_lists_find_their_clips_beside_the_list():
    lines = ["a|Said.|p/a.wav|Say.", "b|Said.|/p/b.wav|Say.|wavs/b.wav", "c|Say.|c.wav", 'd|"Say', "e"]
    *rows, bad = read("\n".join(lines), "meta.lst")
    assert rows == [
        ("a", "Say.", {"ref_text": "Said.", "ref_audio": "/data/p/a.wav"}),
        ("b", "Say.", {"ref_text": "Said.", "ref_audio": "/p/b.wav"}),
        ("c", "Say.", {"ref_audio": "/data/c.wav"}),
        ("d", '"Say', {}),
    ]
    assert bad.line == 5


@pytest.mark.parametrize(
    ("name", "line", "cause"),
    [
        ("a.jsonl", '{"text": "Hi."', "isn't JSON"),
        ("a.jsonl", '["Hi."]', "JSON object"),
        ("a.jsonl", '{"id": 1}', "no text"),
        ("a.jsonl", '{"text": 5}', "text is 5, and must be text"),
        ("a.jsonl", '{"text": "a", "input": "b"}', "text twice"),
        ("a.jsonl", '{"text": "a", "seed": true}', "seed is True"),
        ("a.jsonl", '{"text": "a", "seed": 1.5}', "whole number"),
        ("a.csv", "Hi.,1.23E+14", "all its digits"),
        ("a.csv", "Well, yes, no.,1", "4 cells"),
        ("a.csv", '"Hi" there,1', "Check its quotes"),
    ],
)
def test_a_bad_row_names_its_line_and_cause_and_spoils_no_other(name, line, cause):
    first, last = ("text,seed\nA.", "B.") if name == "a.csv" else ('\n{"text": "A."}', '{"text": "B."}')
    before, bad, after = read(f"{first}\n{line}\n{last}", name)
    assert (before, bad.line, after) == (("00001", "A.", {}), 3, ("00003", "B.", {}))
    assert cause in bad.cause


def test_an_open_quote_is_reported_with_the_lines_that_it_took():
    (bad,) = read('text\n"A\nB\nC', "a.csv")
    assert (bad.line, "up to line 4" in bad.cause) == (2, True)


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.csv", "LJ1|Hello.|Hello.", "column named text"),
        ("a.csv", "id,text\n", "no rows"),
        ("a.txt", " \n", "no rows"),
        ("a.json", '[\n{"text": "A."}\n]', "isn't JSON Lines"),
    ],
)
def test_a_file_that_cant_be_used_is_refused(name, text, cause):
    with pytest.raises(InvalidRequestError, match=cause):
        read(text, name)


def test_unknown_fields_are_named_once(caplog):
    assert read("text,speaker\nA.,john\nB.,john", "a.csv") == [("00001", "A.", {}), ("00002", "B.", {})]
    assert caplog.text.count("'speaker'") == 1


@pytest.mark.parametrize(
    ("row_id", "name"),
    [
        ("../up", "%2E.%2Fup.wav"),
        ("/etc/x", "%2Fetc%2Fx.wav"),
        ("C:\\x", "C%3A%5Cx.wav"),
        ("%2F", "%252F.wav"),
        ("-rf", "%2Drf.wav"),
        ("NUL.a", "%4EUL.a.wav"),
        ("null 你好_1-2.wav", "null 你好_1-2.wav"),
    ],
)
def test_an_id_is_only_ever_a_name(row_id, name):
    assert file_name(row_id, "wav") == name


@pytest.mark.parametrize("row_id", ["a\nb", "a\0", "\ud800", "é" * 126])
def test_an_id_that_can_be_no_name_is_refused(row_id):
    with pytest.raises(InvalidRequestError, match="The id"):
        file_name(row_id, "wav")
