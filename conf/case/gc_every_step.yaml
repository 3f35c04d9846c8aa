title: gc.collect() after every step
tags: [slow-steps, garbage-collection]
symptom: Each step takes a fixed time longer than its forward, backward and optimizer together.
cause: >-
  A full collection visits every Python object, and importing torch makes hundreds of thousands.
  Tensors are freed by reference counting anyway, so unless there is a cycle it frees nothing. The fix removes it.
reported: >-
  In PEFT's method comparison, removing it cut 250 steps from 108 s to 65 s with the same memory use.
amplified: >-
  A step here takes milliseconds, against about a quarter of a second in the report. So the added time
  carries over to other models, and the ratio does not.
notes:
  - Where a collection does free tensors, find the cycle. See `reference_cycle`.
sources:
  - {title: "huggingface/peft: Improve MetaMath training script runtime", url: "https://github.com/huggingface/peft/pull/2894"}

batch_size: 128
steps: {smoke: 4, quick: 6, full: 50}
params: {width: 512, depth: 3}
probes: []
variants:
  buggy: gc.collect() every step
  fixed: no collection

headline:
  plot: phases
  metric: step_time_s
  title: gc.collect() adds {costs_time} to every step, and frees no tensor
claims:
  costs_time:
    says: It adds at least 20 ms to a step.
    shows: symptom
    metric: step_time_s
    minus: fixed
    at_least: 20 * ms
  frees_nothing:
    says: Without it, live memory is at most 5% higher.
    shows: fix
    metric: median(memory_bytes)
    of: fixed
    over: buggy
    at_most: 1.05
  same_losses: {says: The fix gives the same losses., shows: fix, same: [loss]}
