title: A planted leak
symptom: Memory grows by a known amount.
cause: It was planted.
batch_size: 1
steps: 20
params: {size_bytes: 4096}
probes: []
variants: {buggy: leaks, fixed: does nothing}
headline: {metric: memory_growth_bytes_per_step, title: "{buggy} per step"}
claims:
  measured:
    says: The growth is measured within 2%.
    shows: symptom
    metric: memory_growth_bytes_per_step
    at_least: 0.98 * size_bytes
    at_most: 1.02 * size_bytes
