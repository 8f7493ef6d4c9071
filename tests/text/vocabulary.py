"""A small BPE vocabulary, and texts that are hard on a tokenizer."""

import json

from tokenizers import Tokenizer, models, pre_tokenizers, trainers

from tests.support import DATA

CHINESE = "你好，很高兴见到你。"
TRICKY = [CHINESE, "I'LL pay $3.50,  won't I?\r\n\n ", "cafe\u0301 [breath]x<strong>y</strong>[AH0][ià]", "🥛 2025年\t"]


def train_bpe(folder):
    """A vocabulary with merges. As in the real one, a Chinese word is in it, but no merge leads there."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = bytewise = pre_tokenizers.ByteLevel(add_prefix_space=False)
    trainer = trainers.BpeTrainer(vocab_size=900, initial_alphabet=bytewise.alphabet(), show_progress=False)
    tokenizer.train_from_iterator([*(DATA / "sentences.txt").read_text().splitlines(), *"你好" * 50], trainer)
    tokenizer.model.save(str(folder))
    vocabulary = json.loads((folder / "vocab.json").read_bytes())
    vocabulary[bytewise.pre_tokenize_str("你好")[0][0]] = len(vocabulary)
    (folder / "vocab.json").write_text(json.dumps(vocabulary))
    return folder
