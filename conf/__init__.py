"""Hydra configuration: config.yaml, and one file per case under case/."""
