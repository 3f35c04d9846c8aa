title: A pandas lookup for every sample
tags: [slow-loading, slow-steps, dataloader, python-overhead]
symptom: Loading is slow although the data is in memory, and a profile shows pandas under `__getitem__`.
cause: >-
  `frame.iloc[i]` builds a new Series for the row. If the columns differ in type, it first finds a
  common one and boxes each value. The fix takes the columns out as NumPy arrays once.
reported: In Braindecode, replacing `metadata.iloc[index]` by arrays made a whole training run over seven times as fast.
notes:
  - The table has a text column, as metadata usually does.
sources:
  - {title: "braindecode/braindecode: Faster dataset iteration through precomputed target/index", url: "https://github.com/braindecode/braindecode/pull/89"}

batch_size: 256
steps: {smoke: 3, quick: 16, full: 200}
params: {window: 128, width: 64}
probes: []
variants:
  buggy: frame.iloc[i]
  fixed: NumPy arrays, made once
  column_first: frame[column].iloc[i]

headline:
  plot: waits
  metric: mean(time_s)
  title: frame.iloc[i] for each sample makes a step {ratio} slower than arrays made once
claims:
  slower:
    says: A step takes at least twice as long as with arrays.
    shows: symptom
    metric: step_time_s
    over: fixed
    at_least: 2
    firm_when: batch_size >= 64 and width <= 256
  same_losses: {says: The fix gives the same losses., shows: fix, same: [loss]}
