"""From a user's text to the LM's ids, with no torch."""

MAX_CHARACTERS = 200_000
