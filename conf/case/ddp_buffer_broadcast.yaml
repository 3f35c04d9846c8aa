title: A constant buffer broadcast before every forward pass
tags: [slow-distributed, slow-steps, distributed]
symptom: Under DDP the forward pass is slower than on one GPU, and a profile shows a broadcast at its start.
cause: >-
  DDP copies all buffers from rank 0 before each forward pass, to keep batch-norm statistics alike. A
  causal mask or a table of positions never changes. The fix is `forward_sync_buffers=False`, which
  older releases call `broadcast_buffers=False`.
reported: >-
  Not broadcasting nanoGPT's causal masks gained up to 8% on eight RTX 3090s. In Anemoi the broadcast
  was a tenth of the forward pass on 16 GPUs.
amplified: The mask is for a long context, while the model is tiny and its sequences short, so the broadcast is much of a step.
notes:
  - The switch covers all buffers. In a model with batch norm, each rank then keeps statistics of its own.
  - On a CPU the ranks talk through gloo on the loopback interface. The count of collectives carries over to GPUs, and their cost depends on the link.
sources:
  - {title: "karpathy/nanoGPT: speedup by avoiding ddp broadcasts of causal mask", url: "https://github.com/karpathy/nanoGPT/pull/151"}
  - {title: "ecmwf/anemoi-core: disable broadcast buffers", url: "https://github.com/ecmwf/anemoi-core/pull/1278"}

ranks: 2
batch_size: 4
steps: {smoke: 5, quick: 20, full: 200}
params: {width: 64, heads: 4, layers: 1, tokens: 64, context: {default: 1536, cuda: {smoke: 1536, quick: 8192}}}
probes: [collective_calls]
variants:
  buggy: DDP's default
  fixed: buffer sync switched off
  not_persistent: persistent=False

headline:
  plot: waits
  metric: mean(time_s)
  title: Broadcasting a constant mask before each forward pass makes a step {ratio} slower
claims:
  broadcasts:
    says: Each step has a collective more than with the fix.
    shows: mechanism
    metric: median(collective_calls)
    minus: fixed
    at_least: 1
  persistence_is_no_help:
    says: A buffer with persistent=False is broadcast too.
    shows: remedy
    metric: median(collective_calls)
    of: not_persistent
    minus: fixed
    at_least: 1
  slower:
    says: A step takes at least 10% longer than without the broadcast.
    shows: symptom
    metric: step_time_s
    over: fixed
    at_least: 1.1
    when: ranks >= 2
    firm_when: context >= 1536 and batch_size <= 16
  same_losses: {says: The fix gives the same losses., shows: fix, same: [loss]}
