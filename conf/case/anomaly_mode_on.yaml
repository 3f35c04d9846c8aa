title: Anomaly detection left on
tags: [slow-steps, anomaly-mode]
symptom: Training is several times slower than it used to be, in forward and in backward, from the first step.
cause: >-
  Anomaly mode saves a Python traceback for every autograd node, and checks every gradient for NaN.
  The fix is to switch it off once the NaN is found.
reported: A Lightning user saw training take three times as long with `detect_anomaly`, on several GPUs.
amplified: >-
  The model is an MLP of many tiny operators, where a cost per operator weighs most. So the ratio is
  above the reported one.
notes:
  - The cost is per operator and grows with the depth of the Python stack, so it is largest for models of many small operators.
sources:
  - {title: "Lightning-AI/pytorch-lightning: Trainer detect_anomaly may considerably slowdown performance", url: "https://github.com/Lightning-AI/pytorch-lightning/issues/12344"}

batch_size: 32
steps: {smoke: 8, quick: 40, full: 200}
params: {width: 64, depth: 8}
probes: []
skip_on:
  lazy: that backend's own cost per operator would be timed along with anomaly mode's
variants:
  buggy: set_detect_anomaly(True)
  fixed: anomaly mode off
  no_nan_check: check_nan=False

headline:
  plot: phases
  metric: step_time_s
  title: Anomaly detection makes a step of a small MLP {ratio} slower, {buggy} against {fixed}
claims:
  slower:
    says: A step takes at least 1.5 times as long.
    shows: symptom
    metric: step_time_s
    over: fixed
    at_least: 1.5
    firm_when: batch_size * width <= 32768
  tracebacks_remain:
    says: So it does without the NaN check.
    shows: remedy
    metric: step_time_s
    of: no_nan_check
    over: fixed
    at_least: 1.5
    firm_when: batch_size * width <= 32768
  same_losses: {says: The fix gives the same losses., shows: fix, same: [loss]}
