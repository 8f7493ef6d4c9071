"""Pauses, SSML and the lexicon, as far as the words and the cues."""

import random
import re

import pytest

from cosyserve import InvalidRequestError
from cosyserve.text.cues import Change, Mark, Pause, Style
from cosyserve.text.lexicon import Lexicon, parse_lexicon
from cosyserve.text.normalize import Normalizer
from cosyserve.text.script import ScriptReader, as_spoken, flat, follow
from cosyserve.text.streamed import StreamCutter

ENTRIES = {"WHO": "World Health", "nginx": "engine x", "New York": "the city", "New York Times": "the paper"}
LEXICON = Lexicon(ENTRIES | {"C++": "C plus plus", "breath": "air", "S3": "S 3", "don't": "do not", "行长": "航掌"})


def ssml(text):
    return f"<speak>{text}</speak>"


def say_as(kind, text, more=""):
    return ssml(f'<say-as interpret-as="{kind}" {more}>{text}</say-as>')


def phoneme(alphabet, phones):
    return ssml(f'<phoneme alphabet="{alphabet}" ph="{phones}">word</phoneme>')


READINGS = [
    ('A <break time="2s"/> b[pause:250ms]c <BREAK time=“.5s”></break>', "A [pause:2s] b [pause:0.25s] c [pause:0.5s]"),
    ('A<break/>b<break strength="strong"/>c<break strength="none"/>d', "A [pause:0.4s] b [pause:0.8s] c d"),
    ("Your code is [pause:1s] 4417.", "Your code is [pause:1s] four four one seven."),
    ("Your code is <strong>839204</strong>.", "Your code is <strong>eight three nine two zero four</strong>."),
    ("Call <strong>911</strong> now", "Call <strong>nine one one</strong> now"),
    (ssml("您的验证码是<emphasis>4417</emphasis>。"), "您的验证码是<strong>四四幺七</strong>。"),
    (
        ssml("May <emphasis>3</emphasis>: $<emphasis>20</emphasis> or <emphasis>5</emphasis>%"),
        "May <strong>third</strong>: <strong>twenty dollars</strong> or <strong>five percent</strong>.",
    ),
    (
        "Code <strong>83</strong> <strong>204</strong>, #<strong>5</strong>",
        "Code <strong>eight three, two zero four</strong>, number <strong>five</strong>",
    ),
    ("Code is [breath] 839 [sigh] 204", "Code is [breath] eight three nine [sigh] two zero four"),
    ("Call (415) <break/> 555-1200.", "Call (four one five) [pause:0.4s] five five five, one two zero zero."),
    ("Code 48 [pause:1s] 21 [pause:1s] 97 now", "Code four eight [pause:1s] two one [pause:1s] nine seven now"),
    ("验证码是839，[pause:1s]201。", "验证码是八三九， [pause:1s] 二零幺。"),
    ("Ihr Code ist 48 [pause:1s] 21.", "Ihr Code ist vier acht [pause:1s] zwei eins."),
    (ssml('Your code is <prosody rate="slow">839</prosody> 204'), "Your code is eight three nine two zero four."),
    ("Code 839 [pause:1s] 30 days left", "Code eight three nine [pause:1s] thirty days left"),
    ("Code 839. [pause:1s] 30", "Code eight three nine. [pause:1s] thirty"),
    ("Try 3.14 [pause:1s] 20 [pause:1s] 30", "Try three point one four [pause:1s] twenty [pause:1s] thirty"),
    ("Wir haben heute [pause:1s] 12", "Wir haben heute [pause:1s] zwölf"),
    ("<think>So [pause:9] then</think>Yes", "Yes"),
    ("Put <script> first [pause:1s] then go", "Put script first then go"),
    (ssml("Put &lt;script&gt; first <break/> then run it."), "Put script first [pause:0.4s] then run it."),
    ("<think> token budget is low </think>Yes.<think> elements to cover </think>", "Yes."),
    ("Sure, <think> is this allowed? Secret. </think> ok", "Sure, ok"),
    ("It is `42`<think>secret</think> or `<think>`", "It is forty-two or think"),
    ("```\nx\n```<think>secret</think> ok", "x.\n\nok"),
    ("<think>use <think> and </think> tags. Secret.</think>Yes.", "Yes."),
    ("<think>no <think> tag. Secret.</think>Yes <script>x</script>we can", "Yes we can"),
    ("Use <think> tags and end with </think> too", "Use think tags and end with too"),
    ("<script> tags run. <style> tagline {} </style>Hi", "script tags run. Hi"),
    ("Step one.</think>Yes.", "Step one. Yes."),
    (ssml('a<think>no<break/><sub alias="x">y</sub></think>b <script>x</script><style>y</style>'), "a b."),
    (ssml('It is 3.<br/>4 more,<br/>$5 "<b>each</b>"'), 'It is three. four more, five dollars "each".'),
    ("<think>a > b</think>\n<thought>c</thought>" + ssml('Hi <sub alias="Web">W</sub>'), "Hi Web."),
    ("The capital[1] is fed daily[3, 4], as in 1999[2].", "The capital is fed daily, as in nineteen ninety-nine."),
    ("a[1], arr[0], `city[1]`, city[2] = x", "a one, arr zero, city one, city two equals x"),
    ("<!-- <break -->Yes", "Yes"),
    ("[pause: he sighs] <break the rules>", "pause: he sighs break the rules"),
    ("<speaker> one", "speaker one"),
    ('\ufeff\n<?xml version="1.0" encoding="latin-1"?><!-- a --><!DOCTYPE speak SYSTEM "s.dtd">' + ssml("é"), "é."),
    (ssml("<p><s>One</s><s>Two\n\nmore</s></p><p>Three</p>") + "\n", "One.\nTwo more.\n\nThree."),
    (ssml('$5 <mark name="m"/>million <x:y z="1">too</x:y>'), "five million dollars too."),
    (ssml('<sub alias="Web 3">W3</sub>, <sub alias="who">WHO</sub> WHO'), "Web three, who World Health."),
    (
        ssml('<emphasis>a <emphasis>b</emphasis></emphasis> <emphasis level="none">c</emphasis>'),
        "<strong>a b</strong> c.",
    ),
    (ssml('<lang xml:lang="de-DE">12</lang> 12 [pause:1s] more'), "zwölf twelve [pause:1s] more."),
    (say_as("characters", "ab1@c"), "A B one at C."),
    (say_as("characters", "a!$(b?"), "A exclamation mark dollar open parenthesis B question mark."),
    (say_as("characters", "7V2L9W 5%3"), "seven V two L nine W, five percent three."),
    (say_as("characters", "X7L#1", 'xml:lang="zh"'), "X七L井号一。"),
    (say_as("characters", "2m@1", 'xml:lang="fr"'), "deux M arobase un."),
    (say_as("telephone", "*100#", 'xml:lang="zh"'), "星号幺零零井号。"),
    (say_as("telephone", "+49 *12#", 'xml:lang="de"'), "plus vier neun, Stern eins zwei Raute."),
    (say_as("telephone", "*123#", 'xml:lang="es"'), "asterisco uno dos tres almohadilla."),
    (say_as("telephone", "010-12#", 'xml:lang="ko"'), "공 일 공, 일 이 우물 정."),
    (say_as("fraction", "2/9"), "two ninths."),
    (say_as("fraction", "3/2"), "three halves."),
    (say_as("fraction", "3+1/2"), "three and a half."),
    (say_as("fraction", "1 5/12"), "one and five twelfths."),
    (say_as("fraction", "3/15", 'xml:lang="zh"'), "十五分之三。"),
    (say_as("time", "1'21\""), "one minute twenty-one seconds."),
    (say_as("time", "2'05\"", 'xml:lang="de"'), "zwei Minuten fünf Sekunden."),
    (say_as("time", "9:05 pm"), "nine oh five PM."),
    (say_as("date", "20250803", 'format="yyyymmdd"'), "August third, twenty twenty-five."),
    (say_as("date", "030825", 'format="dmy"'), "August third, twenty-five."),
    (say_as("date", "1984", 'format="y"'), "nineteen eighty-four."),
    (say_as("ordinal", "1,000"), "one thousandth."),
    (ssml("one<br/>two<div>three</div><div>four</div>, $<b>5</b>"), "one two three four, five dollars."),
    (ssml('给<phoneme alphabet="pinyin" ph="ji3">给</phoneme>予'), "给[j][ǐ]予。"),
    ("A<break>b<break></break>c <breaker>", "A [pause:0.4s] b [pause:0.4s] c breaker"),
    (say_as("digits", "1200"), "one two zero zero."),
    (say_as("telephone", "(555) 10-20"), "five five five, one zero, two zero."),
    (say_as("cardinal", "12345"), "twelve thousand three hundred forty-five."),
    (say_as("cardinal", "many"), "many."),
    (say_as("ordinal", "22"), "twenty-second."),
    (say_as("ordinal", "3", 'xml:lang="fr"'), "troisième."),
    (say_as("date", "3/8/2025", 'format="dd/mm/yyyy"'), "August third, twenty twenty-five."),
    (say_as("date", "3.8", 'format="md" xml:lang="zh"'), "三月八日。"),
    (phoneme("cmu", "M ay0 N UW1 T"), "[M][AY0][N][UW1][T]."),
    (
        phoneme("pinyin", "hang2 zhǎng lüe4 lv3 gui4 liu2 zhou1 er2 de5"),
        "[h][áng][zh][ǎng][l][vè][l][ǚ][g][uì][l][iú][zh][ōu][ér][d][e].",
    ),
    ("The **WHO**'s, who, WHOM, Nginx, nginx.conf", "The World Health's, who, WHOM, engine x, nginx.conf"),
    ("/etc/nginx/x, nginx_conf, _nginx_", "slash etc slash nginx slash x, nginx_conf, engine x"),
    ("See src/nginx/a.py", "See src slash nginx slash a dot py"),
    ("New\nYork  Times, New York Time", "the paper, the city Time"),
    ("C++ on S3, don’t, ＷＨＯ, W\u200bHO", "C plus plus on S three, do not, World Health, World Health"),
    ("[WHO](https://a.org/WHO) [breath] breath", "World Health [breath] air"),
    ("他是行长。", "他是航掌。"),
]


@pytest.mark.parametrize(("text", "spoken"), READINGS)
def test_a_directed_text_is_read(text, spoken):
    assert as_spoken(text, Normalizer(lexicon=LEXICON)) == spoken


@pytest.mark.parametrize("cut", [list, lambda text: [text]], ids=["by the character", "whole"])
def test_a_lexicon_leaves_the_parts_of_other_words_alone(cut):
    entries = {"won": "wahn", "m": "meters", "s": "seconds", "&": "und", "amp": "ampere", "5": "cinq"}
    writer = StreamCutter(Normalizer(lexicon=Lexicon(entries)), len, 200)
    text = "I'm sure it's $5 at 5:30 &amp; won’t be 5 won & 'm'"
    segments = flat(follow(ScriptReader().read(cut(text)), writer, writer.normalizer))
    spoken = "I'm sure it's five dollars at five thirty and won’t be cinq wahn und 'meters'."
    assert [segment.spoken for segment in segments] == [spoken]


def streamed(fragments):
    writer = StreamCutter(Normalizer(lexicon=LEXICON), len, 80)
    return list(flat(follow(ScriptReader().read(fragments), writer, writer.normalizer)))


def test_a_stream_gives_the_same_segments_and_cues_however_it_is_cut():
    draw = random.Random(0)
    words = [
        "WHO",
        "New ",
        "York",
        " Times",
        " ",
        ". ",
        '."',
        ",",
        "\n",
        "$5",
        "[pause:1s]",
        "[pa",
        "<break/>",
        "nginx",
    ]
    tags = ['<voice name="a">{}</voice>', '<prosody rate="slow">{}</prosody>', "<s>{}</s>", '<sub alias="x">y</sub>{}']
    texts = [text for text, _ in READINGS]
    for _ in range(40):
        runs = ["".join(draw.choices(words, k=3)) for _ in range(4)]
        texts += ["".join(runs), ssml("".join(draw.choice([*tags, "{}"]).format(run) for run in runs))]
    for text in texts:
        cut = draw.randrange(len(text))
        assert streamed([text]) == streamed(text) == streamed([text[:cut], text[cut:]]), text


def test_styles_nest_and_marks_keep_their_place():
    inner = '<prosody rate="+100%" volume="-20dB">c</prosody>'
    text = ssml(f'a, <prosody rate="slow">b<mark name="m"/> {inner}</prosody>.<voice name="x">d</voice><break/>')
    script = [item for item in ScriptReader().read([text]) if not hasattr(item, "spoken")]
    assert script == [
        *("a, ", Change(Style(rate=0.75), "clause"), "b", Mark("m"), " "),
        *(Change(Style(rate=1.5, gain=0.1), "none"), "c.", Change(Style(voice="x"), "sentence"), "d", Pause(0.4)),
    ]


@pytest.mark.parametrize(
    ("text", "place", "cause"),
    [
        ("One\n a [pause:2]", (2, 4), "s or ms"),
        ('<break time="-1s"/>', (1, 1), "s or ms"),
        ('<break for="1s"/>', (1, 1), "time or strength"),
        ("[pause:61s]", (1, 1), "limit of 60 s"),
        ("[pause:60s]" * 31, (1, 331), "limit of 1,800 s"),
        (ssml("\n ab [pause:3]"), (2, 5), "s or ms"),
        ("  " + ssml("a & b"), (1, 13), "&amp;"),
        ("\n" + ssml("\n<s>a</p>"), (3, 7), "<s> of line 3, column 1 isn't closed"),
        ("<think>\na</think>" + ssml("a & b"), (2, 20), "&amp;"),
        ("<speak>a", (1, 9), "<speak> of line 1, column 1 isn't closed"),
        (ssml("a") + "b", (1, 17), "Nothing may follow"),
        ('<!DOCTYPE speak [<!ENTITY a "b">]>' + ssml("&a;"), (1, 17), "Entities can't be declared"),
        ('<!DOCTYPE speak SYSTEM "s.dtd">' + ssml("&a;"), (1, 39), "Entities can't be declared"),
        (ssml("<s>" * 32), (1, 101), "limit of 32"),
        (ssml('<prosody rate="50%">' * 3), (1, 48), "25% to 400%"),
        (ssml('<prosody volume="+6"/>'), (1, 8), "-6dB"),
        (ssml("<voice>a</voice>"), (1, 8), "needs the attribute name"),
        (ssml("".join(f'\n<voice name="{n}">a</voice>' for n in range(65))), (66, 1), "limit of 64 voices"),
        (ssml('<lang xml:lang="xx"/>'), (1, 8), "language 'xx'"),
        (ssml('<sub alias="a"><s/></sub>'), (1, 23), "only text"),
        (ssml('<sub alias="a [pause:1s] b">c</sub>'), (1, 8), "can't have a pause"),
        (say_as("digits", "12 [pause:1s] 34"), (1, 8), "can't have a pause"),
        (say_as("digits", "1" * 1001), (1, 8), "limit of 1,000"),
        (phoneme("ipa", "ə"), (1, 8), "cmu or pinyin"),
        (phoneme("cmu", "M QQ"), (1, 8), "no tag for 'QQ'"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_bad_direction_is_refused_with_its_place_and_cause(text, place, cause):
    for fragments in ([text], text):
        with pytest.raises(InvalidRequestError, match=f"line {place[0]}, column {place[1]}: .*{re.escape(cause)}"):
            list(ScriptReader().read(fragments))


def test_what_ssml_ignores_is_logged_once(caplog):
    assert as_spoken(ssml('<x>a</x> <y>b</y> <prosody pitch="high">c</prosody>'), Normalizer()) == "a b c."
    assert [("isn't known" in line, "ignored" in line) for line in caplog.messages] == [(True, False), (False, True)]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_lexicon_is_read_as_editors_save_it(encoding):
    entries = parse_lexicon('{\r\n\t" cafe\u0301 ": "coffee"\r\n}\r\n'.encode(encoding))
    assert as_spoken("A café.", Normalizer(lexicon=Lexicon(entries))) == "A coffee."


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b'{\n"a": "b"\n"c": "d"}', "isn't JSON at line 3"),
        ('{"é": "e"}'.encode("cp1252"), "isn't UTF-8"),
        (b'{"a": "b", "a": "c"}', "'a' twice"),
        (b'{"a": 1}', "entry 'a' must map a string to a string"),
        (b'{" ": "a"}', "no word"),
        (b'{"a": "\\ud800"}', "valid Unicode"),
        (b'["a"]', "must be like"),
        (b'{"a": "%s"}' % (b"b" * 501), "over the limit"),
        (b'{"a": "b [pause:1s] c"}', "'a' has a pause"),
    ],
    ids=range(9),
)
def test_a_bad_lexicon_is_refused_with_its_cause(data, cause):
    with pytest.raises(InvalidRequestError, match=cause):
        parse_lexicon(data)
