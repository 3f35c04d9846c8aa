title: A healthy loop against itself
symptom: None.
cause: None.
batch_size: 512
steps: 30
params: {width: 256}
probes: []
variants: {buggy: the same code as fixed, fixed: a healthy loop}
headline: {metric: step_time_s, title: "{buggy} against {fixed}"}
claims:
  slower:
    says: A step is at least 5% slower, the smallest effect that any case claims.
    shows: symptom
    metric: step_time_s
    over: fixed
    at_least: 1.05
