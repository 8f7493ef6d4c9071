"""When each word is spoken, from the LM's attention to its text. It needs no torch."""
