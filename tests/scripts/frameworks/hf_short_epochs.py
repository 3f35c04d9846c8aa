"""Trains a small BERT with Trainer for many short epochs."""
import tempfile

import torch
from transformers import BertConfig, BertForSequenceClassification, Trainer, TrainingArguments

torch.set_num_threads(1)
torch.manual_seed(0)

model = BertForSequenceClassification(BertConfig(vocab_size=100, hidden_size=32, num_hidden_layers=1, num_attention_heads=2, intermediate_size=64))
data = [{"input_ids": ids, "labels": int(ids[0] % 2)} for ids in torch.randint(1, 100, (24, 8))]
folder = tempfile.TemporaryDirectory()
args = TrainingArguments(folder.name, num_train_epochs=20, dataloader_num_workers=2, save_strategy="no", use_cpu=True, disable_tqdm=True)
Trainer(model, args, train_dataset=data).train()
