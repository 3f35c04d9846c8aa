"""Finds known failures in a script: `capture` records it, and `rules` judges the recording."""
