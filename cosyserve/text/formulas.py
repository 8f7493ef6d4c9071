"""LaTeX as the plain signs that each language's rules can read."""

import re

from cosyserve.text.rules import Match, rewritten, table

_SIGNS = {"times": "×", "cdot": "×", "div": "÷", "pm": "±", "approx": "≈", "neq": "≠", "ne": "≠", "leq": "≤", "le": "≤"}
_SIGNS |= {"geq": "≥", "ge": "≥", "sqrt": "√", "infty": "∞", "pi": "π", "rightarrow": "→", "to": "→", "Rightarrow": "⇒"}
_SIGNS |= {"lt": "<", "gt": ">", "sum": "∑", "int": "∫", "ldots": "…", "cdots": "…", "dots": "…", "degree": "°"}
_SIGNS |= dict.fromkeys(("left", "right", "text", "textbf", "mathrm", "mathbf", "mathbb", "boxed", "quad", "qquad"), "")
_SIGNS |= dict.fromkeys(("displaystyle", "operatorname"), "")
_GROUP = r"\{((?:[^{}]|\{[^{}]{0,60}+\}){1,80}+)\}"


def _fraction(match: Match) -> str:
    top, bottom = map(_plain, match.groups())
    return f" {top}/{bottom}" if (top + bottom).isdigit() else f" {top} ÷ {bottom} "


_COMMANDS = table(
    (rf"\\[dt]?frac{_GROUP}{_GROUP}", _fraction),
    (r"\^(?:\\circ|\{\\circ\})", "°"),
    (r"\^\{(-?\w{1,8})\}", lambda match: f"^{match[1]}"),
    (r"\\(?:begin|end)\{[a-z*]{1,12}\}", " "),
    (rf"\\({'|'.join(_SIGNS)})(?![a-zA-Z])", lambda match: _SIGNS[match[1]]),
)
_INSIDE = (
    *_COMMANDS,
    *table(
        (r"(?<=[\w)}]) ?- ?", " − "),
        (r"-(?=[A-Za-z\\(])", "−"),
        (r"(?<=[A-Za-z)}])/|/(?=[A-Za-z(\\])", " ÷ "),
        (r" ?([<>]) ?(?!=)", lambda match: f" {match[1]} "),
        (r"\*", "×"),
        (r"(?<=\d)[kKM]", lambda match: f" {match[0]}"),  # no thousands or millions
        (r"\\(?=[%$])", ""),
        (r"\\[,;! ]|[_{}|&\\]", " "),
    ),
)


def _plain(formula: str) -> str:
    return re.sub(r" (?=[\^)])", "", " ".join(rewritten(_INSIDE, "", formula).split()))


def _formula(match: Match) -> str | None:
    """Unless the dollars are two prices' or a shell's."""
    inside = match[match.lastindex or 0]
    words = re.findall(
        r"(?<![\\A-Za-z{])(?:[A-Za-z]{4,}|(?:and|or|to|for|per|vs)\b)|[^\x00-\u2e7f]",
        re.sub(r"\\text\{[^{}]*\}", "", inside),
    )
    return None if match[1] and (words or inside[-1] in "-/(") else _plain(inside)


FORMULAS = (
    *table(
        (
            r"(?<![A-Za-z\d$\\])\$(?![ $])((?:[^$\\]|\\.){1,200}+)(?<! )\$(?!\d)"
            r"|\$\$([^$]{1,400}+)\$\$(?!\$)|\\[(\[]((?:[^\\]|\\[^()\[\]]){1,400}+)\\[)\]]",
            _formula,
        ),
    ),
    *_COMMANDS,
)
