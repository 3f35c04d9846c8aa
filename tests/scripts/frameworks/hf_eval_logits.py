"""Fine-tunes a small GPT-2 with Trainer and reports token accuracy on held-out text."""
import tempfile

import torch
from transformers import GPT2Config, GPT2LMHeadModel, PrinterCallback, Trainer, TrainingArguments

torch.set_num_threads(1)
torch.manual_seed(0)


def texts(n):
    return [{"input_ids": ids, "labels": ids} for ids in torch.randint(8000, (n, 48))]


def accuracy(result):
    guesses = result.predictions.argmax(-1)
    return {"accuracy": float((guesses[:, :-1] == result.label_ids[:, 1:]).mean())}


model = GPT2LMHeadModel(GPT2Config(vocab_size=8000, n_positions=48, n_embd=64, n_layer=2, n_head=2, bos_token_id=0, eos_token_id=0))
folder = tempfile.TemporaryDirectory()
args = TrainingArguments(folder.name, max_steps=30, per_device_train_batch_size=4, save_strategy="no", use_cpu=True, disable_tqdm=True)
trainer = Trainer(model, args, train_dataset=texts(120), eval_dataset=texts(256), compute_metrics=accuracy)
trainer.remove_callback(PrinterCallback)
print(f"loss {trainer.train().training_loss:.4f}")
print(f"accuracy {trainer.evaluate()['eval_accuracy']:.5f}")
