"""Takes out what chat text has inside a line for the eye alone: emphasis, link targets, citations, emoji."""

import html
import re

from cosyserve.text import tags
from cosyserve.text.addresses import MAIL, URL
from cosyserve.text.characters import COMMAS, EMOJI, HAN, STOPS
from cosyserve.text.formulas import FORMULAS
from cosyserve.text.keys import KEYS, MASKED, is_masked, pressed
from cosyserve.text.quantities import RAISED
from cosyserve.text.rules import Match, after, before, earlier, keep, rewritten, table

_VALUE = (
    r"(?:(?i:\b(?:is|are|was|equals|returns?|prints|gives|becomes|gets?|list|array|vector|interval|range|shape|input|"
    r"output|given|like|of|to|into|sort|takes?|merge|reverse|"
    r"from|between|contains|ages?|press|enter|type|choose|pick|select))|[=是为]|[区数列][间组表]):? ?"
)
_CITED = r"\[\d{1,3}(?:(?:[,，;] ?|[–-])\d{1,3}){0,12}\](?!\()"
_PROSE = r"(?<![\w.$(\[])(?:[^\W\d_][a-zß-ÿ]{2,}|[A-Z]{2,}s?|\d[\d.,]*|it|us|up|so)"
_VARIABLE = (
    r"\b(?:arr|array|list|lst|items?|nums|numbers|arg[sv]|data|values?|vals|keys|rows?|cols?|lines|parts|words|names|"
    r"results?|matrix|grid|vec|buf|buffer|str|match|shape|stack|queue|tokens|fields|foo|bar)"
)
_CODE = r" [+*/!=-]?= |\w\(|(?:\n|^) ?(?:return|print|echo|yield|del|assert|if|elif|while|for) "


def _gap(match: Match) -> str:
    """Nothing, unless two words would run together."""
    spaced = " " in match[0] or not (before(match, f"[{HAN}]") or after(match, f"[{HAN}]"))
    return " " * (spaced and after(match, r"[\w$*\[(\"“]"))


def _stars(match: Match) -> str:
    """Stars between operands are arithmetic."""
    tight = before(match, r"[A-Za-z0-9)\]]") and after(match, r"[A-Za-z0-9(]")
    loose = before(match, r"[\w)\]] ") and after(match, r" [\w($-]")
    if len(match[0]) == 1:
        return "*" * (loose or tight)
    return "^" * (
        len(match[0]) == 2 and before(match, r"[\d)] ?|\b[a-z]") and (loose or (tight and after(match, r"\d")))
    )


def _citation(match: Match) -> str | None:
    """Unless it is the sentence's value. Sources are cited in order, and none is number 0."""
    cited = [int(part) for part in re.findall(r"\d{1,4}", match[0])]
    listed = re.search(r"\d[,，;–-]", match[0]) and (
        cited != sorted(set(cited)) or not cited[0] or before(match, r"[\n\[(`]|\d\]? (?:and|or|with|\+) ?")
    )
    return None if listed or before(match, _VALUE) else ""


def _attached_citation(match: Match) -> str | None:
    """Straight after a word of prose. After a name, in code or before an operator it is an index."""
    in_code = match.string.count("`", 0, match.start()) % 2 or earlier(match, _CODE)
    named = not before(match, _PROSE) or (before(match, _VARIABLE) and not before(match, r"(?i:\bthe) \w+"))
    used = after(match, r" ?[=+*/%<>!]?= | ?=| [-+*/%<>] |[(\[]|\.[a-z_]")
    return None if in_code or named or used or match[0].startswith("[0") else _citation(match)


def _title_end(match: Match) -> str | None:
    return None if before(match, r"(?i:\b(?:press|dial|hit|by|then|or|and))|按") else ""


def _cell(match: Match) -> str:
    return " " if before(match, f"[{STOPS}{COMMAS}\n]") else ", "


_RULES = (
    *table(
        (f"{tags.SOUNDS}|{tags.MARKER}", keep),
        (rf"{tags.PHONES}(?!\()", tags.pronunciation),
        (r"\]\((?:[^()]|\([^()]{0,200}+\)){0,2000}+\)", ""),  # a link's target
        (
            r" ?(?:\[\^\w{1,16}\]:?|(?:\[\d{1,3}\]){2,}+"
            rf"|(?<![A-Za-z0-9_]){_CITED}"
            r"|\[(?:citation needed|edit|note \d{1,3}|(?i:source|ref|cite|doc):? ?\d{1,3})\](?!\()"
            r"|【\d{1,3}】|【\d[\d:]{0,8}†[^】]{0,80}】)",
            _citation,
        ),
        (rf"(?<=[A-Za-z0-9]){_CITED}", _attached_citation),
        (rf"<({URL}|{MAIL})>", lambda match: match[1]),
        (f"{URL}|{MAIL}", keep),
        (r"&#?\w{2,8};", lambda match: " ".join(html.unescape(match[0]).split()) or " "),
    ),
    *FORMULAS,
    *table(
        (MASKED, lambda match: match[0] if is_masked(match) else None),
        (KEYS, pressed),
        (
            rf"(?<=[{STOPS},][{STOPS}\"”])[{RAISED}]+|(?<=[{STOPS},])(?:[{RAISED}]+|\^\d{{1,3}})|(?<=[a-z]{{4}})[{RAISED}]+",
            "",
        ),  # notes
        (r"\^(?=st\b|nd\b|rd\b|th\b|e\b|er\b|[\[®™])", ""),
        (r"(?<=\d) ?[★⭐](?![★⭐])", lambda match: "★" if before(match, r"(?<![\d.])[1-5](?:\.\d)?") else None),
        (
            r"\\[()\[\],;]|\\(?=[*_#`.!$%&|~<>-])|\$\$+|(?<![\w$])\$(?=[a-zA-Z\\])|(?<=[a-z})])\$(?!\d)|(?<=[\^=]\d)\$",
            "",
        ),
        (rf" ?[{EMOJI}][{EMOJI}\u200d]*+| ?(?<![^ \n])(?:[:;]-?[()DP]|<3|:[a-z_]{{3,30}}:)(?![^ {STOPS}])", _gap),
        (r"\x1b(?:\[[\d;]{0,20}[A-Za-z])?", ""),  # a terminal's colours
        (r"\*+", _stars),
        (r"`\|\|?`", lambda match: "pipe" if len(match[0]) == 3 else "double pipe"),
        (r"[`†‡]+|~~+|(?<![A-Za-z0-9])_++|(?<!_)_++(?![A-Za-z0-9])", ""),
        (r" #+$", _title_end),
        (r"(?<![\w)])!\[|[\[{]", lambda match: " " * before(match, "[A-Za-z0-9]")),
        (r"[\]}]", lambda match: " " * after(match, "[A-Za-z0-9]")),
        (r" ?\|[| ]*+", _cell),
        (r" ?[•·](?= )", ","),
    ),
)


def clean(context: str, text: str) -> str:
    return rewritten(_RULES, context, text)
