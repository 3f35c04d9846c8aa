title: One layer against itself
symptom: None.
cause: None.
batch_size: 64
steps: 7
params: {width: 128}
probes: []
variants: {buggy: the same code as fixed, fixed: one layer}
headline: {metric: step_time_s, title: "{buggy} against {fixed}"}
claims:
  slower:
    says: A step is at least 5% slower, the smallest effect that any case claims.
    shows: symptom
    metric: step_time_s
    over: fixed
    at_least: 1.05
