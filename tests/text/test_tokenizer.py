"""The tokenizer, and how a segment ends."""

import shutil

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tokenizers import pre_tokenizers

from cosyserve import CheckpointError
from cosyserve.assets import ASSETS
from cosyserve.text.boundaries import close
from cosyserve.text.tokenizer import BYTE_ALPHABET, TextTokenizer
from tests.support import DATA
from tests.text.vocabulary import TRICKY, train_bpe

ADDED = (ASSETS / "special_tokens.txt").read_text(encoding="utf-8").split()
SEEDED = settings(derandomize=True, database=None, deadline=None)


@pytest.fixture(scope="module")
def bpe_folder(tmp_path_factory):
    return train_bpe(tmp_path_factory.mktemp("bpe"))


@pytest.mark.parametrize("which", ["merges", "starter"])
def test_the_tokenizer_equals_transformers(bpe_folder, which):
    from transformers import Qwen2Tokenizer

    folder = bpe_folder if which == "merges" else ASSETS / "starter" / "CosyVoice-BlankEN"
    theirs, ours = Qwen2Tokenizer.from_pretrained(folder), TextTokenizer(folder)
    theirs.add_special_tokens({"additional_special_tokens": ADDED})
    assert ours.end_of_prompt == theirs.convert_tokens_to_ids("<|endofprompt|>") == ours.size - len(ADDED) + 3

    @SEEDED
    @given(st.lists(st.text() | st.sampled_from([*TRICKY, *ADDED[4:20], " the morning"])).map("".join))
    def agree(text):
        assert ours.encode(text) == theirs.encode(text)

    agree()
    for text in [*TRICKY, *(DATA / "sentences.txt").read_text().splitlines()]:
        assert ours.encode(text) == theirs.encode(text)


def test_ids_decode_to_their_text(bpe_folder):
    tokenizer, text = TextTokenizer(bpe_folder), "你好 in the morning, Zoë[breath]"
    assert tokenizer.decode(tokenizer.encode(text)) == text


def test_the_bytes_are_spelt_as_the_library_spells_them():
    assert set(pre_tokenizers.ByteLevel.alphabet()) == BYTE_ALPHABET


def test_merges_are_applied_with_any_header_or_line_end_and_words_are_not_looked_up(bpe_folder, tmp_path):
    original = TextTokenizer(bpe_folder)
    assert len(original.encode("你好")) == 2
    shutil.copy(bpe_folder / "vocab.json", tmp_path)
    lines = (bpe_folder / "merges.txt").read_text(encoding="utf-8").splitlines()[1:]
    (tmp_path / "merges.txt").write_bytes("\r\n".join(lines).encode("utf-8-sig"))
    text = (DATA / "sentences.txt").read_text()
    assert TextTokenizer(tmp_path).encode(text) == original.encode(text)


def test_merges_cut_off_at_a_line_end_are_noticed(bpe_folder, tmp_path):
    shutil.copy(bpe_folder / "vocab.json", tmp_path)
    lines = (bpe_folder / "merges.txt").read_bytes().splitlines(keepends=True)
    (tmp_path / "merges.txt").write_bytes(b"".join(lines[: len(lines) * 9 // 10]))
    with pytest.raises(CheckpointError, match=r"merges\.txt is cut off"):
        TextTokenizer(tmp_path)


@pytest.mark.parametrize(
    ("text", "closed"),
    [
        ("Hi", "Hi."),
        ('He said "go!"', 'He said "go!"'),
        ("The café Zoë owns is 北京 in town", "The café Zoë owns is 北京 in town."),
        ("你好，", "你好。"),
        ("你 好（啊）\n用 New York 说.", "你好啊用New York说。"),
        ("版本 2.0 很好", "版本2.0很好。"),
        ("コンニチワ 今日 デス", "コンニチワ 今日 デス。"),
        ("コンニチワ セカイ、", "コンニチワ セカイ。"),
        ("We ate the ス in town", "We ate the ス in town."),
    ],
)
def test_a_segment_is_closed_as_the_model_expects(text, closed):
    assert close(text) == closed
