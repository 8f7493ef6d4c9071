"""Pickles of `Speech` from the release at commit 19438bc name this module."""

from cosyserve.speech import Speech, SpokenSegment

__all__ = ["Speech", "SpokenSegment"]
