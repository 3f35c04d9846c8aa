"""Fine-tunes a small ViT with Trainer on pictures that come from slow storage."""
import io
import tempfile
import time

import numpy as np
import torch
from PIL import Image, ImageFilter
from transformers import (
    PrinterCallback,
    Trainer,
    TrainingArguments,
    ViTConfig,
    ViTForImageClassification,
)

torch.set_num_threads(1)
torch.manual_seed(0)


class Pictures(torch.utils.data.Dataset):
    def __init__(self):
        buffer = io.BytesIO()
        Image.fromarray(np.random.default_rng(0).integers(0, 255, (128, 128, 3), dtype=np.uint8)).save(buffer, "JPEG")
        self.jpeg = buffer.getvalue()

    def __len__(self):
        return 400

    def __getitem__(self, index):
        time.sleep(0.012)  # stands for a read from a network drive
        picture = Image.open(io.BytesIO(self.jpeg)).rotate(index).filter(ImageFilter.GaussianBlur(1)).resize((32, 32))
        return {"pixel_values": torch.from_numpy(np.array(picture)).permute(2, 0, 1) / 255, "labels": index % 2}


config = ViTConfig(image_size=32, patch_size=8, hidden_size=96, num_hidden_layers=2, num_attention_heads=2, intermediate_size=384)
model = ViTForImageClassification(config)
folder = tempfile.TemporaryDirectory()
args = TrainingArguments(folder.name, max_steps=50, save_strategy="no", use_cpu=True, disable_tqdm=True)
trainer = Trainer(model, args, train_dataset=Pictures())
trainer.remove_callback(PrinterCallback)
print(f"loss {trainer.train().training_loss:.4f}")
