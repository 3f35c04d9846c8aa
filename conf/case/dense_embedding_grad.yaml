title: Dense gradients for a large embedding table
tags: [slow-steps, slow-backward, memory-peak, dense-gradient]
symptom: Steps get slower as the vocabulary grows, although each batch looks up the same number of words.
cause: >-
  By default the gradient is as large as the table. Backward fills it with zeros, and the optimizer
  updates every row. With `sparse=True` both touch only the rows that were used.
reported: A table of 500,000 rows was slow to optimise on both CPU and GPU, and `sparse=True` helped a lot.
notes:
  - Plain SGD gives the same losses either way. Only some optimizers take sparse gradients, and SparseAdam does not follow Adam's path.
sources:
  - {title: "pytorch/pytorch: Slow optimization with large vocabulary size embedding matrices", url: "https://github.com/pytorch/pytorch/issues/5309"}

batch_size: 32
steps: {smoke: 5, quick: 10}
params:
  vocabulary: {smoke: 100000, quick: 200000, full: 500000}
  width: {quick: 64, full: 100}
probes: []
variants:
  buggy: sparse=False, the default
  fixed: sparse=True

headline:
  plot: bars
  metric: step_time_s
  title: sparse=True makes a step on a large embedding table {ratio} faster, from {buggy} to {fixed}
claims:
  slower:
    says: A step takes at least three times as long as with sparse gradients.
    shows: symptom
    metric: step_time_s
    over: fixed
    at_least: 3
    firm_when: vocabulary >= 1000 * batch_size
  second_table:
    says: The gradient takes about as much memory as the table.
    shows: mechanism
    metric: median(memory_bytes)
    minus: fixed
    at_least: 0.8 * vocabulary * width * 4
    when: vocabulary >= 200 * batch_size
  same_losses: {says: The fix gives the same losses., shows: fix, same: [loss]}
