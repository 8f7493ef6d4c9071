"""Many texts into a folder of audio files, and their scores."""
