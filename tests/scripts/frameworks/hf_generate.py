"""Continues a prompt with a small GPT-2."""
import torch
from transformers import GPT2Config, GPT2LMHeadModel

torch.set_num_threads(1)
torch.manual_seed(0)

model = GPT2LMHeadModel(GPT2Config(vocab_size=500, n_embd=128, n_layer=2, n_head=2, bos_token_id=0, eos_token_id=None)).eval()
prompts = torch.randint(1, 500, (2, 16))
print(model.generate(prompts, max_new_tokens=200, do_sample=False, use_cache=False).sum())
