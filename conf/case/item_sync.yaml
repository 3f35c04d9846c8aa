title: Calling .item() on the loss every step
tags: [founding, slow-steps, host-sync]
symptom: >-
  On a GPU, the line `total += loss.item()` seems to take a large part of each epoch. Remove it, and
  another line gets slower.
cause: >-
  `.item()` waits for all queued device work and is billed for it. Meanwhile the host could have been
  loading the next batch. The fix sums a detached loss on the device, reads it once an epoch, and
  copies batches from pinned memory without blocking.
reported: >-
  On PyTorch 0.4 with CIFAR-10 at batch 512, an epoch of a CNN took 16.32 s with `.item()` and
  12.05 s with `.data[0]`. A ResNet took 51.80 s and 41.51 s, and its copy to the GPU rose from
  0.10 s to 18.51 s. The question has no answer.
inferred: >-
  The saving is about the smaller of the loading time and the queued work, and what is left of the
  wait moves to the next blocking call. This follows from the reported times and from how CUDA queues work.
notes:
  - A CPU has no queue, so there the case can only count the reads.
  - "`.data[0]` on a scalar now raises IndexError, so the remedy uses `.data`. It has no reads to count, yet its blocking copy still waits."
  - The data is torchvision's FakeData. `case.params.cifar10_dir=DIR` uses CIFAR-10, and downloads it there if it is missing.
  - "Side faults of the original, left out: the CNN's last layer was never called, the identity block discarded a batch norm, and Normalize got the means as its deviations."
sources:
  - title: "A PyTorch user's question on .item() being slower than .data[0]"

batch_size: {smoke: 4, quick: 16, full: 512}
steps: {smoke: 4, quick: 6, full: 12}
params:
  cifar10_dir: null
workloads:
  cnn: {about: a four-layer CNN}
  resnet: {about: a small ResNet}
variants:
  buggy: .item() every step
  fixed: sum on the device
  data_only: .data, with a blocking copy

headline:
  metric: median(host_reads)
  title: "Host reads per step, each a wait on a GPU: {buggy} with loss.item(), {fixed} when summing on the device"
claims:
  reads_each_step:
    says: The host reads a value from the device in every step.
    shows: mechanism
    metric: median(host_reads)
    at_least: 1
  fix_never_reads:
    says: The fix reads none inside a step.
    shows: fix
    metric: max(host_reads)
    of: fixed
    at_most: 0
  same_losses:
    says: The fix gives the same losses.
    shows: fix
    same: [loss]
    tolerance: 1e-3
  slower:
    says: A step takes at least 5% longer than with the fix.
    shows: symptom
    metric: mean(time_s)
    over: fixed
    at_least: 1.05
    hardware: accelerator
    firm_when: batch_size >= 512
