"""Trains DQN on CartPole with Stable-Baselines3, saving as it goes."""
import tempfile

import torch
from stable_baselines3 import DQN
from stable_baselines3.common.callbacks import CheckpointCallback

torch.set_num_threads(1)

folder = tempfile.TemporaryDirectory()
model = DQN("MlpPolicy", "CartPole-v1", buffer_size=10_000, seed=0, device="cpu")
model.learn(2000, callback=CheckpointCallback(save_freq=2, save_path=folder.name))
