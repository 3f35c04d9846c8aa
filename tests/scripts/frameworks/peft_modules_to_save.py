"""Fine-tunes a small Llama with LoRA. The vocabulary is unchanged."""
import tempfile

import torch
from peft import LoraConfig, get_peft_model
from transformers import LlamaConfig, LlamaForCausalLM, PrinterCallback, Trainer, TrainingArguments

torch.set_num_threads(1)
torch.manual_seed(0)

config = LlamaConfig(vocab_size=32000, hidden_size=256, intermediate_size=512, num_hidden_layers=2, num_attention_heads=4)
lora = LoraConfig(task_type="CAUSAL_LM", target_modules=["q_proj", "v_proj"], modules_to_save=["embed_tokens", "lm_head"])
model = get_peft_model(LlamaForCausalLM(config), lora)
data = [{"input_ids": ids, "labels": ids} for ids in torch.randint(3, 32000, (60, 24))]
folder = tempfile.TemporaryDirectory()
args = TrainingArguments(folder.name, max_steps=25, per_device_train_batch_size=2, save_strategy="no", use_cpu=True, disable_tqdm=True)
trainer = Trainer(model, args, train_dataset=data)
trainer.remove_callback(PrinterCallback)
print(f"loss {trainer.train().training_loss:.4f}")
