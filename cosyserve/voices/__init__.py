"""Voices: enrolling a clip through a model's own networks, the built-in ones, and the store."""
