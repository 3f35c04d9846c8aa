title: Logits for tokens that the loss ignores
tags: [memory-peak, slow-steps, wasted-work]
symptom: A language model runs out of memory in its output layer or its loss, though few of the tokens have a label.
cause: >-
  `ignore_index` drops a token only after its logits and their softmax exist, each as wide as the
  vocabulary. The fix selects the scored tokens before the head.
reported: >-
  PyText's masked language model computed logits for the 85% of tokens that it ignores. In TRL, skipping
  the head on the prompt took up to 50% off the forward pass's memory.
amplified: The encoder is one narrow layer, so the logits are most of the peak. In a deep model they are a smaller share.
notes:
  - A boolean mask makes the host wait for a GPU, as in `mask_sync`. Indices that come with the batch avoid that.
sources:
  - {title: "facebookresearch/pytext: Reduce MaskedLM memory usage", url: "https://github.com/facebookresearch/pytext/pull/957"}
  - {title: "huggingface/trl: Up to 50% less VRAM during forward with forward_masked_logits", url: "https://github.com/huggingface/trl/pull/4729"}

batch_size: 4
steps: {smoke: 2, quick: 3}
warmup_steps: 1
return_freed_memory: true
params:
  width: {quick: 64, full: 768}
  vocabulary: {quick: 8192, full: 30000}
  tokens: {quick: 128, full: 512}
  scored_share: 0.15
probes: []
variants:
  buggy: all logits, and ignore_index
  fixed: select before the head
  select_after_head: select after the head

headline:
  plot: bars
  metric: peak_memory_bytes
  title: Scoring only the labelled tokens lowers the peak from {buggy} to {fixed}
claims:
  higher_peak:
    says: The peak is higher by at least the ignored tokens' logits.
    shows: symptom
    metric: peak_memory_bytes
    minus: fixed
    at_least: (1 - scored_share) * batch_size * tokens * vocabulary * 4
    firm_when: batch_size * tokens >= 4 * width
  same_losses: {says: The fix gives the same losses., shows: fix, same: [loss], tolerance: 1e-4}
