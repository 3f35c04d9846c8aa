title: Validation without no_grad
tags: [memory-growth, retained-graph]
symptom: Training fits in memory, but validation grows with every batch until it runs out.
cause: >-
  Each collected output keeps its graph, and with no backward to free them the graph keeps every saved
  activation. `model.eval()` switches dropout and batch norm, not autograd. The fix is `torch.no_grad()`.
reported: In skorch, GPU memory rose after each validation batch until it ran out, and `no_grad` ended that.
sources:
  - {title: "skorch-dev/skorch: Should use torch.no_grad in validation_step()?", url: "https://github.com/skorch-dev/skorch/issues/218"}

batch_size: 32
steps: {smoke: 8, quick: 24, full: 60}
params: {channels: 16, image_px: {smoke: 16, quick: 32, full: 64}}
probes: []
variants:
  buggy: gradients on
  fixed: torch.no_grad()
  eval_mode: model.eval()

headline:
  metric: memory_growth_bytes_per_step
  title: Validation without no_grad keeps {buggy} per batch, and model.eval() does not change that
claims:
  leaks:
    says: Each batch keeps both of its feature maps.
    shows: symptom
    metric: memory_growth_bytes_per_step
    at_least: 0.95 * 2 * batch_size * channels * image_px**2 * 4
  fix_is_flat:
    says: The fix leaves under 2% of the growth.
    shows: fix
    metric: memory_growth_bytes_per_step
    of: fixed
    over: buggy
    at_most: 0.02
  eval_mode_is_no_help:
    says: model.eval() leaves at least 95% of it.
    shows: remedy
    metric: memory_growth_bytes_per_step
    of: eval_mode
    over: buggy
    at_least: 0.95
  same_losses: {says: The fix gives the same losses., shows: fix, same: [loss]}
