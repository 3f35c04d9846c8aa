title: A backbone left out of the optimizer, but not frozen
tags: [memory-peak, slow-backward, wasted-work]
symptom: Fine-tuning only a head or an adapter takes nearly the memory and time of training the whole model.
cause: >-
  Autograd goes by `requires_grad`, and knows nothing of the optimizer. So it keeps the backbone's
  activations and computes its gradients, which nothing uses or clears. The fix is `requires_grad_(False)`.
reported: The LoRA example of Diffusers did not freeze the base model, and was changed to, to save memory. It gives no figure.
amplified: >-
  The trained layer sits on top, so backward can skip the backbone whole. Adapters inside it, as in the
  report, still need many of its activations, and save less.
sources:
  - {title: "huggingface/diffusers: [LoRA] Freezing the model weights", url: "https://github.com/huggingface/diffusers/pull/2245"}

batch_size: 256
steps: {smoke: 2, quick: 3}
warmup_steps: 1
return_freed_memory: true
params: {width: {quick: 512, full: 2048}, depth: 12}
probes: []
variants:
  buggy: left out of the optimizer
  fixed: requires_grad_(False)
  eval_mode: backbone.eval()

headline:
  plot: bars
  metric: peak_memory_bytes
  title: Freezing a backbone that is not trained lowers the peak from {buggy} to {fixed}
claims:
  higher_peak:
    says: The peak is higher by at least the backbone's gradients.
    shows: symptom
    metric: peak_memory_bytes
    minus: fixed
    at_least: 0.9 * depth * width**2 * 4
  eval_is_no_help:
    says: eval() keeps at least 95% of the peak.
    shows: remedy
    metric: peak_memory_bytes
    of: eval_mode
    over: buggy
    at_least: 0.95
  same_losses: {says: The fix gives the same losses., shows: fix, same: [loss]}
