"""Trains PPO on CartPole with Stable-Baselines3, evaluating as it goes."""
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import EvalCallback
from stable_baselines3.common.env_util import make_vec_env

torch.set_num_threads(1)
torch.manual_seed(0)

model = PPO("MlpPolicy", make_vec_env("CartPole-v1", n_envs=4, seed=0), n_steps=128, n_epochs=4, seed=0, device="cpu")
evaluation = EvalCallback(make_vec_env("CartPole-v1", seed=1), eval_freq=50, verbose=0)
model.learn(4096, callback=evaluation)
print(f"weights {sum(p.sum().item() for p in model.policy.parameters()):.4f}")
