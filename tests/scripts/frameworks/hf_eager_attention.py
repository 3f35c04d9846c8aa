"""Trains a small Llama on long texts with Trainer."""
import tempfile

import torch
from transformers import AutoModelForCausalLM, LlamaConfig, Trainer, TrainingArguments

torch.set_num_threads(1)
torch.manual_seed(0)

config = LlamaConfig(vocab_size=100, hidden_size=32, intermediate_size=64, num_hidden_layers=2, num_attention_heads=4)
model = AutoModelForCausalLM.from_config(config, attn_implementation="eager")
data = [{"input_ids": ids, "labels": ids} for ids in torch.randint(3, 100, (30, 512))]
folder = tempfile.TemporaryDirectory()
args = TrainingArguments(folder.name, max_steps=15, per_device_train_batch_size=2, save_strategy="no", use_cpu=True, disable_tqdm=True)
Trainer(model, args, train_dataset=data).train()
