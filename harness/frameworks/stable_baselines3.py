"""Stable-Baselines3."""

from pitfalls.frameworks.advice import EVALUATION, SAVING, Advice, Setting

ADVICE = (
    Advice(
        EVALUATION,
        Setting("stable_baselines3.EvalCallback", "eval_freq"),
        "Raise eval_freq, or lower n_eval_episodes.",
        "stable_baselines3.evaluate_policy",
    ),
    Advice(
        SAVING,
        Setting("stable_baselines3.CheckpointCallback", "save_freq"),
        "Raise save_freq, and leave save_replay_buffer off.",
        "stable_baselines3.CheckpointCallback.",
    ),
    Advice(
        ("out_of_memory.OTHER", "out_of_memory.ONE_REQUEST"),
        Setting("stable_baselines3.OffPolicyAlgorithm", "buffer_size"),
        "Lower buffer_size.",
        "stable_baselines3.",
    ),
)
