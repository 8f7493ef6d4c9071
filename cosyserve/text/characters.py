"""Classes of characters, as they go between a pattern's square brackets."""

HAN = "\u3400-\u9fff"
KANA = "\u3041-\u30fa\u30fc-\u30ff"
HIRAGANA = "\u3041-\u3096"
WIDE = f"{HAN}\u3000-\u303f\uff00-\uffef\u2018-\u201d"  # Chinese with its punctuation
CLOSERS = "\"'\u201d\u2019)\u300d\u300f\u00bb）》"
STOPS = ".?!…。？！।"
COMMAS = ",;:，；：、"
# Pictures and ornaments, with their modifiers. Arrows and mathematical signs are not among them.
EMOJI = "\u2300-\u23ff\u2500-\u266c\u266e\u2670-\u27bf"  # but for music's flat and sharp
EMOJI += "\u2934\u2935\u2b00-\u2bff\u20e3\u3030\u303d\u2122\u2139\u00ae\U0001f000-\U0001faff"

# The two breaks that are left once a text's lines have been read.
LINE, PARAGRAPH = "\n", "\f"
