title: Boolean-mask indexing that waits for the device
tags: [slow-steps, host-sync]
symptom: On a GPU, a cheap line such as `losses[mask]` shows up as slow, and the GPU idles after it.
cause: >-
  The size of the result depends on the mask's values, so the host waits for the device to count them,
  in forward and again in backward. `torch.where` keeps the shape, and needs no wait.
reported: A maintainer confirmed that `x[mask]` calls `nonzero`, which must send its count to the host.
amplified: >-
  The source gives no workload. On a GPU the model is sized so that its work takes about as long as
  launching it, which is where a wait costs most.
notes:
  - Syncs are counted from the operators that run, so the count is the same on any device. Their cost needs an accelerator.
sources:
  - {title: "pytorch/pytorch: Certain operations cause implicity sync-points", url: "https://github.com/pytorch/pytorch/issues/12461"}

batch_size: 32
steps: {default: {smoke: 4, quick: 20, full: 100}, cuda: {smoke: 4, quick: 100}}
params: # a wait costs most where the device's work and the host's launches take about as long
  tokens: {default: {quick: 64, full: 256}, cuda: {smoke: 64, quick: 256}}
  width: {default: {quick: 64, full: 256}, cuda: {smoke: 64, quick: 1024}}
probes: [hidden_syncs]
skip_on:
  lazy: that backend can queue neither indexing nor `torch.where`, so the fix waits too
variants:
  buggy: losses[mask]
  fixed: torch.where
  masked_select: masked_select

headline:
  plot: waits
  metric: mean(time_s)
  title: losses[mask] waits for the device, and makes a step {ratio} slower than torch.where
  otherwise:
    metric: median(hidden_syncs)
    title: losses[mask] hides {buggy} waits for the device in each step; torch.where has {fixed}
claims:
  hidden_syncs:
    says: Every step has an operator that must wait for the device.
    shows: mechanism
    metric: median(hidden_syncs)
    at_least: 1
  fix_has_none:
    says: The fix has none.
    shows: fix
    metric: max(hidden_syncs)
    of: fixed
    at_most: 0
  masked_select_waits_too:
    says: masked_select has one too.
    shows: remedy
    metric: median(hidden_syncs)
    of: masked_select
    at_least: 1
  slower:
    says: A step takes at least 5% longer than with the fix.
    shows: symptom
    metric: mean(time_s)
    over: fixed
    at_least: 1.05
    hardware: accelerator
  same_losses: {says: The fix gives the same losses., shows: fix, same: [loss], tolerance: 1e-4}
