"""Takes out what chat text has inside a line for the eye alone: emphasis, link targets, HTML, emoji."""

import html

from cosyserve.text import tags
from cosyserve.text.addresses import MAIL, URL
from cosyserve.text.characters import COMMAS, EMOJI, HAN, STOPS
from cosyserve.text.rules import Match, after, before, keep, rewrite, table

_HTML_BLOCKS = "br|p|div|li|ul|ol|h[1-6]|hr|table|thead|tbody|tr|td|th|blockquote|pre|details|summary|img|body|html"
_HTML_INLINE = "a|b|i|u|s|em|span|code|kbd|mark|small|sub|sup|del|ins|font|center|speak|think"
_ATTRIBUTES = r"(?: [\w-]+=[^<>]{0,1000}+)? ?/?>"
_LATEX = {"times": "×", "cdot": "×", "div": "÷", "pm": "±", "approx": "≈", "neq": "≠", "leq": "≤", "le": "≤"}
_LATEX |= {"geq": "≥", "ge": "≥", "sqrt": "√", "infty": "∞", "pi": "π", "rightarrow": "→", "to": "→"}
_LATEX |= dict.fromkeys(("left", "right", "text", "mathrm", "mathbf", "boxed", "quad"), "")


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
    """Unless it is the sentence's value."""
    return None if before(match, r"(?:\b(?:is|are|was|equals|returns|prints|gives)|=|[是为]) ?") else ""


def _cell(match: Match) -> str:
    return " " if before(match, f"[{STOPS}{COMMAS}\n]") else ", "


_RULES = table(
    (f"{tags.SOUNDS}|{tags.MARKER}", keep),
    (rf"{tags.PHONES}(?!\()", tags.pronunciation),
    (r"\]\((?:[^()]|\([^()]{0,200}+\)){0,2000}+\)", ""),  # a link's target
    (
        r" ?(?:\[\^\w{1,16}\]:?|(?:\[\d{1,3}\]){2,}+|(?<![A-Za-z0-9_])\[\d{1,3}\](?!\()|【\d[\d:]{0,8}†[^】]{0,80}】)",
        _citation,
    ),
    (rf"<({URL}|{MAIL})>", lambda match: match[1]),
    (f"{URL}|{MAIL}", keep),
    (rf"<!--.{{0,1000}}?-->|(?i:</?(?:{_HTML_BLOCKS}){_ATTRIBUTES})", " "),
    (rf"(?i:</?(?:{_HTML_INLINE}){_ATTRIBUTES})", ""),
    (r"&#?\w{2,8};", lambda match: " ".join(html.unescape(match[0]).split()) or " "),
    (r"\\[dt]?frac\{([^{}]{1,40})\}\{([^{}]{1,40})\}", lambda match: f"{match[1]}/{match[2]}"),
    (rf"\\({'|'.join(_LATEX)})(?![a-zA-Z\\])", lambda match: _LATEX[match[1]]),
    (r"\\[()\[\],;]|\\(?=[*_#`.!$%&|~<>-])|\$\$+|(?<![\w$])\$(?=[a-zA-Z\\])|(?<=[a-z})])\$(?!\d)|(?<=[\^=]\d)\$", ""),
    (rf" ?[{EMOJI}][{EMOJI}\u200d]*+| ?(?<![^ \n])(?:[:;]-?[()DP]|<3|:[a-z_]{{3,30}}:)(?![^ {STOPS}])", _gap),
    (r"\x1b(?:\[[\d;]{0,20}[A-Za-z])?", ""),  # a terminal's colours
    (r"\*+", _stars),
    (r"`+|~~+|(?<![A-Za-z0-9])_++|(?<!_)_++(?![A-Za-z0-9])| #+$", ""),
    (r"(?<![\w)])!\[|[\[{]", lambda match: " " * before(match, "[A-Za-z0-9]")),
    (r"[\]}]", lambda match: " " * after(match, "[A-Za-z0-9]")),
    (r" ?\|[| ]*+", _cell),
    (r" ?[•·](?= )", ","),
)


def clean(context: str, text: str) -> str:
    return "".join(source if spoken is None else spoken for source, spoken in rewrite(_RULES, context, text))
