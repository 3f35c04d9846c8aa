title: Pairwise distances by broadcasting
tags: [memory-peak, slow-steps, large-temporary]
symptom: A distance matrix of a few megabytes runs out of memory, in a contrastive, clustering or alignment loss.
cause: >-
  Subtracting `a[:, None] - b[None]` builds a vector for every pair, and backward keeps it and makes more
  of that size. Expanding the square into two norms and a matrix product needs one number per pair.
reported: >-
  A Soft-DTW loss did not fit in 32 GB where another loss fitted in 16. Its author pointed at the
  pairwise cost, and a patch replaced the broadcast by a matrix product.
amplified: The encoder is tiny, so the differences are nearly all of the peak.
notes:
  - The product rounds differently, and can fall below zero for close points. Clamp it before taking a root.
sources:
  - {title: "Maghoumi/pytorch-softdtw-cuda: Regarding GPU memory footprint", url: "https://github.com/Maghoumi/pytorch-softdtw-cuda/issues/19"}
  - {title: "Maghoumi/pytorch-softdtw-cuda: pairwise distance computation with smaller memory footprint", url: "https://github.com/Maghoumi/pytorch-softdtw-cuda/pull/23"}

batch_size: 256
steps: {smoke: 2, quick: 3}
warmup_steps: 1
return_freed_memory: true
params: {width: 64, prototypes: {quick: 256, full: 4096}}
probes: []
variants:
  buggy: broadcast the differences
  fixed: norms and a matrix product
  cdist: torch.cdist

headline:
  plot: bars
  metric: peak_memory_bytes
  title: Pairwise distances by broadcasting peak at {buggy}; by a matrix product, at {fixed}
claims:
  higher_peak:
    says: The peak is higher by at least two tensors of all the differences.
    shows: symptom
    metric: peak_memory_bytes
    minus: fixed
    at_least: 2 * batch_size * prototypes * width * 4
    firm_when: batch_size >= 32 and width >= 16
  same_losses: {says: The fix gives the same losses., shows: fix, same: [loss], tolerance: 1e-4}
