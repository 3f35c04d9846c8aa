title: A matplotlib figure left open every epoch
tags: [memory-growth, garbage-collection]
symptom: Host memory grows by megabytes with each epoch that logs a plot, and no tensor accounts for it.
cause: >-
  pyplot keeps every figure that it made, with its pixel buffer, until the figure is closed. A closed
  figure is still a web of reference cycles, and waits for a full collection. The fix closes it and collects.
reported: >-
  In the Clay model, the largest matplotlib allocation grew from 32 MiB to 1,616 MiB over 100 epochs
  of logged plots. Closing the figure removed most of the growth.
notes:
  - A step is a short epoch. Closing alone leaves the figures to the next full collection, and this run is too short to show one.
sources:
  - {title: "Clay-foundation/model: Memory buildup clean", url: "https://github.com/Clay-foundation/model/pull/158"}

batch_size: 64
steps: {quick: 6, full: 100}
params: {width: 64}
probes: []
variants:
  buggy: never closed
  fixed: plt.close(), then gc.collect()
  close_only: plt.close() alone
  clear_figure: figure.clear()

headline:
  metric: slope(live_bytes)
  title: Each figure left open keeps {buggy}; closed and collected, it keeps {fixed}
claims:
  leaks:
    says: Each figure keeps at least its 640×480 pixel buffer.
    shows: symptom
    metric: slope(live_bytes)
    at_least: 640 * 480 * 4
  fix_is_flat:
    says: The fix leaves under 5% of the growth.
    shows: fix
    metric: slope(live_bytes)
    of: fixed
    over: buggy
    at_most: 0.05
  clearing_keeps_the_buffer:
    says: Clearing the figure still keeps most of that buffer.
    shows: remedy
    metric: slope(live_bytes)
    of: clear_figure
    at_least: 0.5 * 640 * 480 * 4
  same_losses: {says: The fix gives the same losses., shows: fix, same: [loss]}
