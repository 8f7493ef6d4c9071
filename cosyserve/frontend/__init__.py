"""Text and a voice in, a request with segments of ids out. None of it runs on the loop's thread."""
