"""Trains a small masked language model with Trainer, evaluating as it goes."""
import tempfile

import torch
from transformers import BertConfig, BertForMaskedLM, Trainer, TrainingArguments

torch.set_num_threads(1)
torch.manual_seed(0)


def texts(count):
    return [{"input_ids": ids, "labels": ids.where(torch.rand(32) < 0.15, -100)} for ids in torch.randint(500, (count, 32))]


model = BertForMaskedLM(BertConfig(vocab_size=500, hidden_size=128, num_hidden_layers=2, num_attention_heads=2, intermediate_size=512))
folder = tempfile.TemporaryDirectory()
args = TrainingArguments(
    folder.name,
    max_steps=40,
    eval_strategy="steps",
    eval_steps=4,
    save_strategy="no",
    use_cpu=True,
    disable_tqdm=True,
)
Trainer(model, args, train_dataset=texts(320), eval_dataset=texts(320)).train()
