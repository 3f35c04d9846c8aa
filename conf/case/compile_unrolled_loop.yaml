title: A loop over time compiled as one graph
tags: [slow-compile, huge-graph]
symptom: A compiled recurrent model seems to hang in its first step, for longer the longer the sequence is.
cause: >-
  The compiler traces a Python loop by unrolling it, so the graph has a copy of the cell for every time
  step, and all are compiled. The fix compiles the cell once, and leaves the loop to Python.
reported: A hand-written LiGRU took over 15 minutes to compile for a sequence of 1,024.
notes:
  - The slowest step is the first, which compiles. Later steps are slower with the fix, since each call of the cell checks its guards. The table of variants has both figures.
  - The backend is `aot_eager`, which builds no kernels, and only forward is compiled. Inductor would keep its results on disk, and so compile in the first trial alone.
  - The value yielded as the loss is the mean square of the last state.
sources:
  - {title: "pytorch/pytorch: Custom recurrent network takes very long to compile for long sequences", url: "https://github.com/pytorch/pytorch/issues/97155"}

batch_size: 8
steps: {smoke: 2, quick: 6}
warmup_steps: 1
params: {width: 32, length: {smoke: 4, quick: 96, full: 1024}, backend: aot_eager}
probes: []
skip_on:
  lazy: torch.compile builds no graph there
variants:
  buggy: compile the loop
  fixed: compile the cell
  not_compiled: compile nothing

headline:
  plot: bars
  metric: max(time_s)
  title: Compiling a loop over time stalls the first step for {buggy}; compiling its cell, for {fixed}
claims:
  stalls:
    says: The step that compiles takes at least 1.5 times as long as with the cell alone.
    shows: symptom
    metric: max(time_s)
    over: fixed
    at_least: 1.5
    firm_when: length >= 96 and backend == 'aot_eager'
  same_states: {says: The fix gives the same states., shows: fix, same: [loss]}
