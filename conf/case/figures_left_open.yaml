title: A matplotlib figure left open every epoch
tags: [memory-growth, garbage-collection]
symptom: Host memory grows by megabytes with each epoch that logs a plot, and no tensor accounts for it.
cause: >-
  pyplot keeps every figure that it made, with its pixel buffer, until the figure is closed.
  `plt.close()` is the cure. A closed figure is still a web of reference cycles, so it waits for the
  garbage collector, and some wait long. `fixed` also collects at once, which costs far more than the plot.
reported: >-
  In the Clay model, the largest matplotlib allocation grew from 32 MiB to 1,616 MiB over 100 epochs
  of logged plots. Closing the figure removed most of the growth.
amplified: >-
  An epoch is four tiny steps, so a collection is most of its time. Beside a real epoch it costs the
  same time and a far smaller share.
notes:
  - A step is a short epoch. With closing alone, the figures that outlive the young collections wait for a full one, which may not come within this run.
sources:
  - {title: "Clay-foundation/model: Memory buildup clean", url: "https://github.com/Clay-foundation/model/pull/158"}

batch_size: 64
steps: {smoke: 6, quick: 100, full: 300}
params: {width: 64}
probes: []
variants:
  buggy: never closed
  fixed: plt.close(), then gc.collect()
  close_only: plt.close() alone
  clear_figure: figure.clear()

headline:
  metric: slope(live_bytes)
  title: Each figure left open keeps {buggy}. plt.close() cuts that to {close_only}, and collecting as well to {fixed}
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
  closing_frees_most:
    says: plt.close() alone removes at least half of the growth.
    shows: remedy
    metric: slope(live_bytes)
    of: close_only
    over: buggy
    at_most: 0.5
    when: steps >= 50
  collecting_costs_time:
    says: The collection costs at least 20 ms each time.
    shows: remedy
    metric: median(cleanup.wall_s)
    of: fixed
    at_least: 20 * ms
  clearing_keeps_the_buffer:
    says: Clearing the figure still keeps most of that buffer.
    shows: remedy
    metric: slope(live_bytes)
    of: clear_figure
    at_least: 0.5 * 640 * 480 * 4
  same_losses: {says: The fix gives the same losses., shows: fix, same: [loss]}
