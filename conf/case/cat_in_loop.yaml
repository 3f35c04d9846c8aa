title: torch.cat on a growing tensor
tags: [slowing-down, quadratic-copy]
symptom: A loop that collects predictions or embeddings starts fast and slows steadily.
cause: >-
  `torch.cat` allocates a new tensor and copies both inputs, so step N copies N batches. The fix keeps
  the pieces in a list and joins them once.
reported: In AMPtorch, a `torch.cat` in a loop was the bottleneck for large systems.
notes:
  - The value yielded as the loss is the sum of the newest row.
sources:
  - {title: "ulissigroup/amptorch: torch.cat() bottleneck", url: "https://github.com/ulissigroup/amptorch/issues/12"}

batch_size: 64
steps: {smoke: 100, quick: 200, full: 800}
params: {width: 256}
probes: []
variants:
  buggy: torch.cat every step
  fixed: append, then join once

headline:
  metric: total(time_s)
  title: torch.cat in the loop makes each step slower, {ratio} the time over {steps} batches
claims:
  slows_down:
    says: Late steps spend at least twice as long collecting as early ones.
    shows: symptom
    metric: drift(collect.time_s)
    at_least: 2
    firm_when: steps * batch_size * width * 4 >= 4 * MiB
  slower:
    says: The run takes at least twice as long as with the fix, its final join included.
    shows: fix
    metric: total(time_s)
    over: fixed
    at_least: 2
    when: steps * batch_size * width * 4 >= 8 * MiB
  same_rows: {says: The fix collects the same rows., shows: fix, same: [loss]}
