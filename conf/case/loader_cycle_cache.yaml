title: itertools.cycle around a DataLoader
tags: [memory-growth, dataloader, growing-container]
symptom: Host memory grows with every batch of the first epoch, by the size of the decoded data set in all.
cause: >-
  `itertools.cycle` stores each item so that it can replay it. The fix starts the loader again when
  it ends.
reported: Memory rose with every sample of a data set wrapped in `itertools.cycle`, and stayed flat without it.
notes:
  - The replay also freezes the first epoch's order and augmentation, so the fix rightly changes the losses from the second epoch on.
sources:
  - {title: "pytorch/pytorch: Memory leak when using itertools.cycle", url: "https://github.com/pytorch/pytorch/issues/23900"}

batch_size: 32
steps: {smoke: 12, quick: 60, full: 300}
params:
  batches_per_epoch: {smoke: 8, quick: 40, full: 200}
  image_px: {quick: 32, full: 64}
probes: []
variants:
  buggy: itertools.cycle(loader)
  fixed: restart the loader

headline:
  metric: last(live_bytes)
  title: itertools.cycle(loader) keeps a decoded copy of the data set, {keeps_a_copy} more memory
claims:
  keeps_a_copy:
    says: It ends up holding every batch that it has seen.
    shows: symptom
    metric: last(live_bytes)
    minus: fixed
    at_least: 0.9 * (min(steps, batches_per_epoch) - 1) * batch_size * 3 * image_px**2 * 4
    when: steps >= 4
  fix_is_flat:
    says: The fix grows by under 5% of a batch per step.
    shows: fix
    metric: slope(live_bytes)
    of: fixed
    at_most: 0.05 * batch_size * 3 * image_px**2 * 4
