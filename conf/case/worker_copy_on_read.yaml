title: Loader workers that copy a Python list by reading it
tags: [memory-growth, dataloader]
symptom: >-
  With `num_workers` above 0 the machine's memory fills during an epoch, while the resident size of
  each process stays flat.
cause: >-
  Forked workers share the parent's pages until they write to them, and reading a Python object
  writes to its reference count. So each worker slowly copies the data set's list. The fix keeps the
  data in one array.
reported: >-
  Training with 32 workers per GPU was killed for lack of RAM, and the cause was annotations kept as
  a list of dicts. An older report shows the machine's use rising from 5 GB to 17 GB with the process's own flat.
amplified: >-
  Samples are drawn at random from a table of many small Python objects, so nearly every read early in
  the run copies pages that no worker has touched yet.
notes:
  - Only the proportional set size over the process tree shows this, and only Linux reports that.
  - The growth ends when every worker has touched every page.
sources:
  - {title: "tier4/autoware-ml: store annotations in a fork-shared serialized buffer to stop DataLoader OOM", url: "https://github.com/tier4/autoware-ml/pull/78"}
  - {title: "pytorch/pytorch: DataLoader uses 3x more memory when num_workers > 0", url: "https://github.com/pytorch/pytorch/issues/5902"}

batch_size: 256
steps: {quick: 20, full: 100}
params:
  rows: {smoke: 60000, quick: 120000, full: 1000000}
  workers: 2
probes: [tree_pss_bytes]
evidence_trials: 3
variants:
  buggy: a list of lists
  fixed: one NumPy array
  gc_freeze: gc.freeze() before the fork

headline:
  metric: slope(tree_pss_bytes)
  title: Workers reading a Python list copy {buggy} of it per batch; reading an array, {fixed}
claims:
  copies:
    says: The process tree grows by at least 1 KiB for each sample read.
    shows: symptom
    metric: slope(tree_pss_bytes)
    minus: fixed
    at_least: batch_size * KiB
    when: steps >= 12 and steps * batch_size <= rows / 4
  freeze_is_no_help:
    says: So it does after gc.freeze().
    shows: remedy
    metric: slope(tree_pss_bytes)
    of: gc_freeze
    minus: fixed
    at_least: batch_size * KiB
    when: steps >= 12 and steps * batch_size <= rows / 4
  invisible_in_rss:
    says: The main process's resident size grows by less than that.
    shows: mechanism
    metric: slope(resident_bytes)
    at_most: batch_size * KiB
    when: steps >= 12 and batch_size >= 128
  same_losses: {says: The fix gives the same losses., shows: fix, same: [loss]}
