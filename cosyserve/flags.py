"""An option is declared once, as a dataclass's field. Its flag, its help and its check derive from that."""

import argparse
import math
import os
from collections.abc import Callable
from dataclasses import Field, dataclass, field, fields
from numbers import Real
from typing import Any, get_args

from cosyserve.errors import ConfigurationError


@dataclass(frozen=True)
class Rule:
    wording: str  # completes "must be"
    holds: Callable[[Any], bool]
    choices: tuple[str, ...] | None = None


POSITIVE = Rule("above 0", lambda value: isinstance(value, Real) and 0 < float(value) < math.inf)


def integer(low: int, high: float = math.inf) -> Rule:
    wording = f"an integer from {low} to {high}" if high < math.inf else f"an integer above {low - 1}"
    return Rule(wording, lambda value: isinstance(value, int) and low <= value <= high)


def one_of(*choices: str) -> Rule:
    return Rule(f"one of {', '.join(choices)}", choices.__contains__, choices)


def option(default: Any, help: str, rule: Rule | None = None, group: str = "", flag: str = "", **parsing: Any) -> Any:
    """A field whose flag is its name, or `--no-name` if it is True by default. `parsing` goes to argparse."""
    metadata = {"rule": rule, "group": group, "flag": flag, "parsing": {"help": help, **parsing}}
    return field(default=default, metadata=metadata)


def secret(variable: str, help: str, rule: Rule) -> Any:
    """A key. Its flag's default is an environment variable, and no message or repr shows its value."""
    declared = option(None, f"{help} (${variable})", rule, metavar="KEY")
    return field(default=None, repr=False, metadata={**declared.metadata, "variable": variable})


def _flag(declared: Field[Any]) -> str:
    return (
        declared.metadata["flag"] or f"--{'no-' if declared.default is True else ''}{declared.name.replace('_', '-')}"
    )


def check_options(options: Any, name_flags: bool = False) -> None:
    """None passes where the field's type allows it."""
    for declared in fields(options):
        value, rule = getattr(options, declared.name), declared.metadata.get("rule")
        if rule and not (value is None and type(None) in get_args(declared.type)) and not rule.holds(value):
            name, found = _flag(declared) if name_flags else declared.name, f", not {value!r:.80}"
            raise ConfigurationError(f"{name} must be {rule.wording}{found if declared.repr else ''}.")


def add_option_flags(parser: argparse.ArgumentParser, title: str, options: Any, group: str = "") -> None:
    """Adds the flags of a dataclass's options that are in `group`, under a title in the help."""
    add = parser.add_argument_group(title).add_argument
    for declared in (declared for declared in fields(options) if declared.metadata.get("group") == group):
        default, rule = declared.default, declared.metadata["rule"]
        if declared.type is bool:
            derived: dict[str, Any] = {"action": "store_false" if default else "store_true"}
        elif isinstance(default, tuple):
            derived = {"action": "append", "default": list(default)}
        elif variable := declared.metadata.get("variable"):
            derived = {"default": os.environ.get(variable)}
        else:
            number = next((kind for kind in (int, float) if kind in (declared.type, *get_args(declared.type))), None)
            derived = {"default": default, "type": number, "choices": rule and rule.choices}
        add(_flag(declared), dest=declared.name, **derived | declared.metadata["parsing"])


def option_values(options: Any, args: argparse.Namespace) -> dict[str, Any]:
    """Of a dataclass's options, those that the parser had flags for."""
    return {declared.name: getattr(args, declared.name) for declared in fields(options) if declared.name in args}
