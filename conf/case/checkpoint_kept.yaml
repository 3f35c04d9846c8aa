title: A checkpoint kept after it is loaded
tags: [memory-peak, checkpoint]
symptom: Training fits from scratch, but runs out of memory when it is resumed from a checkpoint.
cause: >-
  `load_state_dict` copies the weights into the model. The dict from `torch.load` stays in its variable
  as a second copy, for as long as the function that trains. The fix deletes it.
reported: >-
  Hugging Face's Trainer held a model's worth of memory after loading a checkpoint. In cavaface, a
  resumed run fitted a batch of 224 where a fresh one fitted 256.
notes:
  - The cost is constant, so no check for growth finds it.
  - Loading inside a function of its own mends it too.
sources:
  - {title: "huggingface/transformers: release tmp memory in checkpoint load", url: "https://github.com/huggingface/transformers/pull/12718"}
  - {title: "cavalleria/cavaface: Resume network uses more memory than from scratch", url: "https://github.com/cavalleria/cavaface/issues/4"}

batch_size: 16
steps: {smoke: 2, quick: 3, full: 20}
warmup_steps: 1
return_freed_memory: true
params: {width: {smoke: 512, quick: 1024, full: 4096}, depth: 6}
probes: []
variants:
  buggy: the dict stays referenced
  fixed: del checkpoint
  collect_garbage: gc.collect()

headline:
  plot: bars
  metric: last(memory_bytes)
  title: A checkpoint left in its variable keeps {buggy} live during training; once deleted, {fixed}
claims:
  second_copy:
    says: A whole copy of the weights is still live in the last step.
    shows: symptom
    metric: last(memory_bytes)
    minus: fixed
    at_least: 0.95 * depth * width**2 * 4
  collecting_is_no_help:
    says: gc.collect() leaves that copy.
    shows: remedy
    metric: last(memory_bytes)
    of: collect_garbage
    minus: fixed
    at_least: 0.9 * depth * width**2 * 4
    firm_when: width >= 512
  same_losses: {says: The fix gives the same losses., shows: fix, same: [loss]}
