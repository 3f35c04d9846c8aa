title: A running statistic that keeps its graph
tags: [memory-growth, retained-graph]
symptom: Memory grows every step once a custom normalisation or moving average is in the model.
cause: >-
  The running value is computed from a tensor that needs gradients, so it extends one graph for the
  whole run. No backward passes through that side branch, so the activations it saved are never
  freed. Registering it as a buffer does not detach it. The fix does.
reported: >-
  Memory rose during training with a custom mean-only batch norm. In SynSin, the same fault leaked
  about 7 MB a second and ended runs after days.
sources:
  - {title: "pytorch/pytorch: Memory (CPU/sys) leak with custom batch norm layer", url: "https://github.com/pytorch/pytorch/issues/20275"}
  - {title: "facebookresearch/synsin: Memory leak in custom batch-norm", url: "https://github.com/facebookresearch/synsin/pull/20"}

batch_size: 64
steps: {smoke: 20, quick: 60, full: 1000}
params: {width: 256}
probes: []
variants:
  buggy: update from the live tensor
  fixed: detach first
  in_place: update the buffer in place

headline:
  metric: memory_growth_bytes_per_step
  title: A running statistic updated without detach() leaks {buggy} per step, in place or not
claims:
  leaks:
    says: Each step keeps one activation.
    shows: symptom
    metric: memory_growth_bytes_per_step
    at_least: 0.95 * batch_size * width * 4
  fix_is_flat:
    says: The fix leaves under 5% of the growth.
    shows: fix
    metric: memory_growth_bytes_per_step
    of: fixed
    over: buggy
    at_most: 0.05
  in_place_still_leaks:
    says: Updating in place leaves at least 90% of it.
    shows: remedy
    metric: memory_growth_bytes_per_step
    of: in_place
    over: buggy
    at_least: 0.9
  same_losses: {says: The fix gives the same losses., shows: fix, same: [loss]}
