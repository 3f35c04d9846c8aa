title: A tensor formatted for a log message that is never shown
tags: [slow-steps, python-overhead, host-sync]
symptom: Debug logging is switched off, and a profile still shows much of a step in `_tensor_str.py`.
cause: >-
  An f-string is built before `logger.debug` is called, so the tensor is read and formatted value by
  value, and the text is dropped. With `%s` and an argument, the logger formats only what it shows.
reported: NOAA's LSTM ran about twice as fast once its disabled debug messages stopped formatting NumPy arrays.
amplified: The model is small, so the message is a larger share of a step than in the report.
notes:
  - The report is about arrays, and this case logs a tensor. On a GPU that also waits for the device.
  - torch shortens a tensor of over 1,000 elements when it prints, so a larger batch can cost less.
sources:
  - {title: "NOAA-OWP/lstm: Eager debug fix", url: "https://github.com/NOAA-OWP/lstm/pull/62"}

batch_size: 32
steps: {smoke: 3, quick: 40, full: 500}
params: {width: 256, depth: 3}
probes: [host_reads]
variants:
  buggy: debug(f"{tensor}")
  fixed: debug("%s", tensor)
  check_level: check isEnabledFor first

headline:
  plot: waits
  metric: mean(time_s)
  title: A disabled debug message with an f-string makes a step {ratio} slower
claims:
  formats:
    says: Every step reads the tensor for the message.
    shows: mechanism
    metric: median(host_reads)
    at_least: 1
  fix_reads_nothing:
    says: The fix never reads it.
    shows: fix
    metric: max(host_reads)
    of: fixed
    at_most: 0
  slower:
    says: A step takes at least 30% longer than with lazy formatting.
    shows: symptom
    metric: step_time_s
    over: fixed
    at_least: 1.3
    firm_when: batch_size >= 16 and batch_size <= 100 and width <= 256
  same_losses: {says: The fix gives the same losses., shows: fix, same: [loss]}
