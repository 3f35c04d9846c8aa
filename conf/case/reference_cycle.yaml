title: A reference cycle that delays freeing tensors
tags: [memory-growth, memory-peak, garbage-collection]
symptom: Memory climbs for many steps, drops all at once, and climbs again. Sometimes it runs out first.
cause: >-
  An object that stores its own bound method is part of a cycle, so reference counting never frees
  it. Python's collector does, but it is triggered by the number of objects, not by their size.
  The fix breaks the cycle.
reported: In TorchRec, a callback that pointed back at its own object kept GPU tensors alive until a collection.
amplified: >-
  A step makes very few Python objects, so collections are rare and many batches pile up between them.
  A larger model triggers them sooner.
notes:
  - The height of the sawtooth depends on the collector's thresholds, which differ between Python versions.
sources:
  - {title: "meta-pytorch/torchrec: Remove refcycle in SequenceEmbeddingsAwaitable", url: "https://github.com/meta-pytorch/torchrec/pull/1226"}
  - {title: "pytorch/pytorch: load_state_dict creates reference cycle", url: "https://github.com/pytorch/pytorch/issues/20199"}

batch_size: 256
steps: {smoke: 60, quick: 400, full: 2000}
params: {width: 128, depth: 1}
probes: []
variants:
  buggy: self.get = self.noisy
  fixed: no cycle
  del_batch: del batch

headline:
  metric: max(memory_bytes)
  title: A reference cycle lets dead tensors pile up to {buggy} between collections, against {fixed} without it
claims:
  piles_up:
    says: At its highest, memory holds at least 20 dead batches more than with the fix.
    shows: symptom
    metric: max(memory_bytes)
    minus: fixed
    at_least: 20 * batch_size * width * 4
    when: steps >= 50
  del_is_no_help:
    says: So it does with del.
    shows: remedy
    metric: max(memory_bytes)
    of: del_batch
    minus: fixed
    at_least: 20 * batch_size * width * 4
    when: steps >= 50
  same_losses: {says: The fix gives the same losses., shows: fix, same: [loss]}
