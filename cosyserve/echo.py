"""A caller's value in an error's message."""

import reprlib


def shown(value: object) -> str:
    """Its repr, short and quick however large it is."""
    try:
        return reprlib.repr(value)
    except ValueError:  # Python won't write out an integer of thousands of digits
        return "a huge number"
