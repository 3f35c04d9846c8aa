title: Random and loaded weights held at once
tags: [memory-peak, checkpoint]
symptom: Loading a model for inference takes twice its size, so one that would fit runs out of memory before its first batch.
cause: >-
  The constructor allocates random weights, and `torch.load` allocates the real ones beside them. The
  fix builds the model on the `meta` device, which has no storage, and adopts the loaded tensors with
  `assign=True`.
reported: PersonaPlex needed about 40 GB to load a model of 20 GB, even with `assign=True`, and about 20 GB on `meta`.
inferred: In training the gradients take as much room as the second copy, so there the fix would leave the peak where it is.
notes:
  - The peak comes in the set-up, before the first step, so the plot of memory by step does not show it.
  - A buffer that is not in the checkpoint stays on `meta`, and must be made again by hand.
sources:
  - {title: "NVIDIA/personaplex: reduce memory need during model init", url: "https://github.com/NVIDIA/personaplex/pull/18"}
  - {title: "pytorch/pytorch: Add assign kwarg to module.load_state_dict", url: "https://github.com/pytorch/pytorch/pull/102212"}

batch_size: 16
steps: {smoke: 2, quick: 3}
warmup_steps: 1
return_freed_memory: true
params: {width: {quick: 1024, full: 4096}, depth: 8}
probes: []
variants:
  buggy: build, then load
  fixed: build on meta, and assign
  assign_only: assign=True alone

headline:
  plot: bars
  metric: peak_memory_bytes
  title: Loading into a freshly built model peaks at {buggy}; into one on the meta device, at {fixed}
claims:
  higher_peak:
    says: The peak is higher by most of a second copy of the weights.
    shows: symptom
    metric: peak_memory_bytes
    minus: fixed
    at_least: 0.8 * depth * width**2 * 4
    firm_when: width >= 1024 and batch_size <= 128
  assign_is_no_help:
    says: assign=True alone keeps at least 95% of the peak.
    shows: remedy
    metric: peak_memory_bytes
    of: assign_only
    over: buggy
    at_least: 0.95
  same_losses: {says: The fix gives the same losses., shows: fix, same: [loss]}
