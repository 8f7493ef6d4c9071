"""Web and mail addresses, paths and the names of files."""

import re
from collections.abc import Callable, Mapping

_PATH = r"(?:[/?#](?:[A-Za-z0-9_/?#=&%+~@-]|[.:,](?=[A-Za-z0-9/]))*+)"
_ENDINGS = (
    "(?i:com|org|edu|gov)|net|tech|site|online|cloud|blog|me|us|es|nl|ch|[a-z]{2,12}(?=/[a-z])|"
    "io|ai|co|dev|app|info|biz|xyz|tv|cn|uk|de|fr|jp|ru|ca|au|eu|ly|gg|"
    "py|js|ts|json|ya?ml|toml|md|txt|csv|html?|css|pdf|docx?|xlsx?|pptx?|png|jpe?g|gif|svg|wav|mp[34]|zip|gz|sh|exe|log"
)
_START = r"(?<![A-Za-z0-9_.+@/-])"
_HOST = r"[A-Za-z0-9_-]++(?:\.[A-Za-z0-9_-]++)*+"
_SCHEME = r"(?i:https?|ftp|wss?)://"
URL = rf"(?:{_SCHEME}|{_START}www\.){_HOST}(?::\d{{1,5}})?{_PATH}?"
MAIL = rf"{_START}[A-Za-z0-9][A-Za-z0-9_.+-]*+@(?!\d++\.\d)[A-Za-z0-9-]++(?:\.[A-Za-z0-9-]++)++"
ADDRESS = (
    rf"{URL}|{MAIL}|{_START}(?:[A-Za-z0-9_-]++[./]){{1,8}}(?<=\.)(?:{_ENDINGS})(?![A-Za-z0-9])(?::\d{{1,5}})?{_PATH}?"
    rf"|{_START}localhost:\d{{1,5}}{_PATH}?"
    rf"|(?<![^ \n(\"'])(?:~|\.\.?)?(?=/\.?[A-Za-z]){_PATH}|\b[A-Z]:(?:\\[A-Za-z0-9_-]++(?:\.\w++)?)++"
)


def spell(address: str, signs: Mapping[str, str], number: Callable[[str], str]) -> str:
    """With no scheme and no last slash, which nobody says."""
    address = re.sub("%[0-9A-F]{2}", " ", re.sub(f"^{_SCHEME}", "", address).removesuffix("/"))
    parts = re.findall(r"\d+|[A-Za-z]+|\S", re.sub(r"^www\.", "W W W.", address))
    return " ".join(number(part) if part.isdigit() else signs.get(part, part) for part in parts)
