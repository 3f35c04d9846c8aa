"""Adapters."""

from pitfalls.frameworks.advice import Advice, Setting

ADVICE = (
    Advice(
        ("dense_gradient.EMBEDDING",),
        Setting("peft.PeftConfig", "modules_to_save"),
        "Take the embedding and the head out of modules_to_save, which copies them and trains all "
        "their rows. For new tokens, pass trainable_token_indices instead.",
        when=bool,
        peak_factor=4,  # the copy, its gradient, and Adam's two moments
    ),
    Advice(
        ("out_of_memory.MODEL",),
        Setting("peft.PeftConfig", "modules_to_save"),
        "Keep only small layers in modules_to_save, which copies each and trains it in full.",
        when=bool,
    ),
)
