"""Classifies short sentences with a small BERT."""
import random

import torch
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import BertConfig, BertForSequenceClassification, PreTrainedTokenizerFast

torch.set_num_threads(1)
torch.manual_seed(0)
random.seed(0)

words = ["pad", *(f"w{n}" for n in range(99))]
splitter = Tokenizer(models.WordLevel({word: n for n, word in enumerate(words)}, "pad"))
splitter.pre_tokenizer = pre_tokenizers.Whitespace()
tokenizer = PreTrainedTokenizerFast(tokenizer_object=splitter, pad_token="pad")
model = BertForSequenceClassification(BertConfig(vocab_size=100, hidden_size=64, num_hidden_layers=2, num_attention_heads=2, intermediate_size=256))
optimizer = torch.optim.AdamW(model.parameters())
for _ in range(30):
    sentences = [" ".join(random.choices(words[1:], k=random.randint(5, 20))) for _ in range(8)]
    batch = tokenizer(sentences, padding="max_length", max_length=256, truncation=True, return_tensors="pt")
    model(**batch, labels=torch.randint(2, (8,))).loss.backward()
    optimizer.step()
    optimizer.zero_grad()
