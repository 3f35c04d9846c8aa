title: torch.tensor on a list of NumPy arrays
tags: [slow-loading, slow-steps, python-overhead]
symptom: Building the batch takes longer than training on it.
cause: >-
  Given a list, `torch.tensor` treats each array as a nested sequence and converts it number by
  number. `torch.as_tensor` does the same. The fix stacks the arrays in NumPy first.
reported: One report timed 4.8 s for a list of ten images against 0.035 s after joining them in NumPy.
amplified: >-
  The model is a small MLP, so converting is nearly all of a step.
sources:
  - {title: "pytorch/pytorch: Pytorch very slow to convert list of numpy arrays into tensors", url: "https://github.com/pytorch/pytorch/issues/13918"}
  - {title: "pytorch/pytorch: torch.tensor([np.array, np.array]) slower than torch.tensor(np.array(...))", url: "https://github.com/pytorch/pytorch/issues/30460"}

batch_size: 64
steps: {smoke: 6, quick: 16}
params: {features: {quick: 3072, full: 28224}}
probes: []
variants:
  buggy: torch.tensor(list)
  fixed: np.stack first
  as_tensor: torch.as_tensor(list)

headline:
  plot: phases
  metric: step_time_s
  title: torch.tensor on a list of arrays makes the whole step {ratio} slower than stacking first
claims:
  slow_conversion:
    says: Converting takes at least ten times as long as stacking first.
    shows: symptom
    metric: median(convert.wall_s)
    over: fixed
    at_least: 10
    firm_when: batch_size * features >= 10000
  as_tensor_is_slow_too:
    says: So it does with torch.as_tensor.
    shows: remedy
    metric: median(convert.wall_s)
    of: as_tensor
    over: fixed
    at_least: 10
    firm_when: batch_size * features >= 10000
  same_losses: {says: The fix gives the same losses., shows: fix, same: [loss]}
