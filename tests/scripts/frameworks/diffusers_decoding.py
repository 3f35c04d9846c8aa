"""Denoises a batch of latents with a small U-Net, and decodes them."""
import torch
from diffusers import AutoencoderKL, DDIMScheduler, UNet2DModel

torch.set_num_threads(1)
torch.manual_seed(0)

unet = UNet2DModel(16, 4, 4, block_out_channels=(32,), down_block_types=("DownBlock2D",), up_block_types=("UpBlock2D",), layers_per_block=1)
vae = AutoencoderKL(block_out_channels=(32,) * 4, down_block_types=("DownEncoderBlock2D",) * 4, up_block_types=("UpDecoderBlock2D",) * 4)
scheduler = DDIMScheduler()
scheduler.set_timesteps(15)
with torch.no_grad():
    latents = torch.randn(24, 4, 16, 16)
    for time in scheduler.timesteps:
        latents = scheduler.step(unet(latents, time).sample, time, latents).prev_sample
    images = vae.decode(latents).sample
print(images.mean())
