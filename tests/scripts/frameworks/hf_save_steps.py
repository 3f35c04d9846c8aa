"""Fine-tunes a small BERT classifier with Trainer, keeping the latest checkpoint."""
import tempfile

import torch
from transformers import (
    BertConfig,
    BertForSequenceClassification,
    PrinterCallback,
    Trainer,
    TrainingArguments,
)

torch.set_num_threads(1)
torch.manual_seed(0)


def examples(n):
    return [{"input_ids": ids, "labels": int(ids[0] % 2)} for ids in torch.randint(1, 2000, (n, 4))]


config = BertConfig(vocab_size=2000, hidden_size=192, num_hidden_layers=2, num_attention_heads=2, intermediate_size=768)
model = BertForSequenceClassification(config)
folder = tempfile.TemporaryDirectory()
args = TrainingArguments(
    folder.name,
    max_steps=60,
    save_steps=1,
    save_total_limit=1,
    use_cpu=True,
    disable_tqdm=True,
)
trainer = Trainer(model, args, train_dataset=examples(480))
trainer.remove_callback(PrinterCallback)
print(f"loss {trainer.train().training_loss:.4f}")
