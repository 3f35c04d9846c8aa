title: Kept batches that use up the file descriptors
tags: [open-files, dataloader]
symptom: A loop that collects labels or indices from a DataLoader with workers crashes with "Too many open files" after some hundred batches.
cause: >-
  A worker hands each tensor over in shared memory, and on Linux each such tensor holds a file
  descriptor for as long as it lives. The fix keeps a `clone()`, so that the original can go.
reported: >-
  Lightly's embedding loop leaked one descriptor per batch. Once it cloned the labels, it ran through
  under `ulimit -n 100`.
notes:
  - The limit of 100 is the report's own test. Under the usual 1,024 the crash comes ten times later.
  - A higher `ulimit -n` only delays it. Memory is no guide, since the labels are small.
  - It needs the sharing strategy `file_descriptor`, which is Linux's default. macOS does not have it.
  - The value yielded as the loss is the mean square of the embeddings.
sources:
  - {title: "lightly-ai/lightly: embedding: clone label to free file handler", url: "https://github.com/lightly-ai/lightly/pull/676"}
  - {title: "pytorch/pytorch: Too many open files error", url: "https://github.com/pytorch/pytorch/issues/11201"}

batch_size: 8
steps: {quick: 110, full: 500}
params: {file_limit: 100}
probes: []
workloads:
  unlimited:
    about: under the system's own limit
  limited:
    about: with at most `file_limit` open files
    headline:
      metric: slope(open_files)
      title: Keeping a worker's tensors crashes the loop at the limit on open files; keeping clones does not
variants:
  buggy: keep the labels
  fixed: keep labels.clone()
  as_numpy: keep labels.numpy()

headline:
  metric: slope(open_files)
  title: Each batch kept from a worker leaves a file open, {leaks} a step; a clone leaves {fix_is_flat}
claims:
  leaks:
    says: Each step leaves a descriptor open.
    shows: symptom
    workload: unlimited
    metric: slope(open_files)
    at_least: 0.95
  fix_is_flat:
    says: The fix leaves none.
    shows: fix
    metric: slope(open_files)
    of: fixed
    at_most: 0.05
  numpy_is_no_help:
    says: numpy() leaves them open too.
    shows: remedy
    workload: unlimited
    metric: slope(open_files)
    of: as_numpy
    at_least: 0.95
  crashes:
    says: The loop crashes at the limit.
    shows: symptom
    workload: limited
    status: crashed
    cause_contains: Too many open files
    when: steps >= file_limit
  numpy_crashes_too:
    says: So does the loop with numpy().
    shows: remedy
    workload: limited
    of: as_numpy
    status: crashed
    cause_contains: Too many open files
    when: steps >= file_limit
  same_embeddings: {says: The fix gives the same embeddings., shows: fix, workload: unlimited, same: [loss]}
