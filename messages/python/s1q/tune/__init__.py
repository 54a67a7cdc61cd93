"""The command s1q-tune, which tunes a LoRA adapter on labelled rows. It needs the extra `tune`."""

from ._command import main

__all__ = ["main"]
