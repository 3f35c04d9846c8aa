"""Diffusion pipelines and their models."""

from pitfalls.frameworks.advice import ACTIVATIONS, WEIGHTS, Advice, Setting, is_off

_PEAKS = ("memory_spike", *ACTIVATIONS, "out_of_memory.OTHER", "out_of_memory.ONE_REQUEST")

ADVICE = (
    Advice(
        _PEAKS,
        Setting("diffusers.AutoencoderKL", "use_slicing", is_argument=False),
        "Call vae.enable_slicing(), which takes one image at a time.",
        "diffusers.AutoencoderKL.",
        is_off,
    ),
    Advice(
        _PEAKS,
        Setting("diffusers.AutoencoderKL", "use_tiling", is_argument=False),
        "Call vae.enable_tiling(), which takes an image in pieces and changes its tones a little.",
        "diffusers.AutoencoderKL.",
        is_off,
    ),
    Advice(
        ("large_temporary.ATTENTION",),
        None,
        "Call the model's set_attn_processor(AttnProcessor2_0()).",
        "diffusers.Attention.get_attention_scores",
    ),
    Advice(
        ("host_sync.COPY", "host_sync.CONSTANT"),
        Setting("diffusers.DiffusionPipeline"),
        "If one model fits the device, call enable_model_cpu_offload() in place of "
        "enable_sequential_cpu_offload().",
        "accelerate.AlignDevicesHook.",
    ),
    Advice(
        WEIGHTS,
        Setting("diffusers.DiffusionPipeline"),
        "Call the pipeline's enable_model_cpu_offload(), in place of moving it to the device.",
    ),
    Advice(
        ("out_of_memory.ACTIVATIONS",),
        Setting("diffusers.ModelMixin"),
        "Use a smaller batch. In training, call the model's enable_gradient_checkpointing().",
    ),
)
