title: A model too large for the memory at hand
tags: [founding, memory-peak, optimizer-state]
symptom: >-
  Training runs out of memory on a small machine, or crawls as the machine pages, although memory
  does not grow from step to step. A smaller batch changes little.
cause: >-
  Nothing leaks. Weights, gradients and Adam's two moments take four times the model's size at any
  batch size, and Adam's update makes temporary copies on top. The fix steps a fused Adam inside
  backward, so that gradients never exist all at once, and checkpoints the activations.
reported: >-
  On a laptop with 8 GB and no GPU, backward took about 1.1 s for 16 steps and 8.7 s by step 27,
  while forward and the optimizer stayed flat. The thread suspected swap, and nobody confirmed it.
inferred: >-
  A tight machine would page where this budget fails outright. The late onset in the report fits
  `attention_subnormals` better than paging.
notes:
  - The budget is a hard limit, so it shows no paging. Major faults and swap are recorded for runs in a container that can swap.
  - The original reshapes where it should permute, which mixes the samples of a batch. This model keeps them apart.
  - Every variant keeps the reported softmax before the loss. `attention_subnormals` is about that fault.
  - Freed tensors go straight back to the system here, since heap fragmentation moved the peaks by a fifth between runs. That slows the steps, so this case makes no claim on time.
  - Stepping inside backward rules out gradient accumulation and clipping by global norm.
sources:
  - title: "PyTorch forum, 2021: Loss.backward() time increases for each batch"

batch_size: {smoke: 5, quick: 25}
steps: 3
warmup_steps: 1
return_freed_memory: true
params:
  channels: {quick: 8, full: 32}
  attention_width: 64
  feed_forward: {quick: 512, full: 2048}
workloads:
  budget:
    about: under a memory budget
    memory_limit:
      quick: (112 + 1.4 * batch_size) * MiB
      full: (690 + 3 * batch_size) * MiB
  unlimited:
    about: with no budget
    headline:
      plot: bars
      metric: peak_memory_bytes
      title: Stepping Adam inside backward, with checkpointing, cuts the peak from {buggy} to {fixed}
variants:
  buggy: plain Adam, as reported
  fixed: fused Adam in backward, checkpointing
  smaller_batch: 0.4 of the batch

headline:
  plot: budget
  metric: peak_memory_bytes
  title: Under a {budget} budget plain Adam runs out of memory; stepped inside backward it peaks at {fixed}
claims:
  runs_out:
    says: The reported set-up runs out of memory under the budget.
    shows: symptom
    workload: budget
    status: oom
    firm_when: own_budget and device == 'cpu' and batch_size <= 2 * own_batch_size
  fix_finishes:
    says: The fix finishes under the same budget.
    shows: fix
    workload: budget
    of: fixed
    status: ok
    firm_when: own_budget and device == 'cpu' and batch_size <= 2 * own_batch_size
  lower_peak:
    says: The fix lowers the peak by at least 15%.
    shows: symptom
    workload: unlimited
    metric: peak_memory_bytes
    of: fixed
    over: buggy
    at_most: 0.85
    firm_when: batch_size <= 2 * own_batch_size
  same_losses:
    says: The fix gives the same losses.
    shows: fix
    workload: unlimited
    same: [loss]
    tolerance: 1e-3
  smaller_batch_saves_little:
    says: A batch 60% smaller keeps at least 70% of the peak.
    shows: remedy
    workload: unlimited
    metric: peak_memory_bytes
    of: smaller_batch
    over: buggy
    at_least: 0.7
    when: batch_size <= own_batch_size
