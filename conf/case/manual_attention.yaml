title: Attention written out by hand
tags: [memory-peak, slow-steps, unfused-kernel]
symptom: A transformer with its own attention code runs out of memory at a small batch size, and worse with longer sequences.
cause: >-
  `softmax(q @ k.T) @ v` keeps the whole matrix of weights for backward, in each head and layer.
  `scaled_dot_product_attention` works through it in blocks, and computes it again in backward.
reported: On an H100, Olaf-World's step fell from 32.1 GiB and 0.37 s to 20.6 GiB and 0.20 s, and a batch of four then fitted.
amplified: The layers are narrow and plain SGD keeps no state, so attention is a larger share of the peak than in the report.
notes:
  - The attention here has no dropout. On a CPU, dropout rules out the fused kernel.
  - "`attention_weights` is the same cost, brought on by a default of `nn.MultiheadAttention`. Here it adds up over the layers of a whole model."
sources:
  - {title: "showlab/Olaf-World: LAM training runs out of memory at batch_size 4 on 80 GB GPUs", url: "https://github.com/showlab/Olaf-World/issues/9"}

batch_size: 4
steps: {smoke: 2, quick: 3}
warmup_steps: 1
return_freed_memory: true
params: {width: {quick: 64, full: 256}, heads: 4, layers: 4, tokens: {quick: 256, full: 1024}}
probes: []
variants:
  buggy: softmax(q @ k.T) @ v
  fixed: scaled_dot_product_attention
  delete_scores: del scores

headline:
  plot: bars
  metric: peak_memory_bytes
  title: Fused attention lowers a transformer's peak from {buggy} to {fixed}
claims:
  higher_peak:
    says: The peak is higher by one matrix of weights for each layer.
    shows: symptom
    metric: peak_memory_bytes
    minus: fixed
    at_least: 0.9 * layers * batch_size * heads * tokens**2 * 4
    firm_when: tokens >= 256
  del_is_no_help:
    says: Deleting the scores keeps at least 85% of the peak.
    shows: remedy
    metric: peak_memory_bytes
    of: delete_scores
    over: buggy
    at_least: 0.85
  same_losses: {says: The fix gives the same losses., shows: fix, same: [loss], tolerance: 1e-4}
