"""Records what each path holds in a snapshot of the heap, and has what grows traced."""

from dataclasses import dataclass, replace
from types import FrameType

from pitfalls.capture.collectors.holders.stores import Stores, Suspect
from pitfalls.capture.collectors.holders.uses import Uses
from pitfalls.capture.compat.type_info import type_info
from pitfalls.capture.errors import tolerating
from pitfalls.capture.events import Collector
from pitfalls.capture.heap.graphs import GraphWalker, nodes_of, numbers_of
from pitfalls.capture.heap.links import ANY_ITEM
from pitfalls.capture.heap.sizes import size_of_item
from pitfalls.capture.heap.snapshot import Inventory, Key, Tally
from pitfalls.capture.recorder import Recorder
from pitfalls.capture.sampling.step_metrics import StepMetrics
from pitfalls.capture.snapshot_schedule import SnapshotSchedule
from pitfalls.capture.steps.finder import Loop, StepFinder
from pitfalls.capture.tracing.tracer import Tracer
from pitfalls.probes.autograd_nodes import nodes_created
from pitfalls.probes.memory import resident_and_peak_bytes
from pitfalls.store.records.heap import HeapSnapshot, Holding
from pitfalls.store.records.memory import HOST

# What is worth the cost of a closer look. The checks have their own bounds.
_LARGE_RISE_BYTES = 512 * 1024
_LARGE_RISE_BYTES_PER_STEP = 16 * 1024
_SMALL_RISE_BYTES_PER_STEP = 1024
_MOST_CHAIN_VALUES = 8
_ENOUGH_CHAIN_LINKS = 8
_MOST_CHAIN_MISSES = 4
_MOST_GRAPH_SIZES = 3


@dataclass
class _Track:
    """What the next snapshot of a path is compared with. It holds nothing of the script's."""

    holding: Holding | None = None
    identities: frozenset[object] = frozenset()
    node_numbers: frozenset[int] = frozenset()
    rises: int = 0
    links: int = 0
    misses: int = 0
    graph_sizes: int = 0


class Holders(Collector):
    def __init__(
        self,
        recorder: Recorder,
        finder: StepFinder,
        tracer: Tracer,
        schedule: SnapshotSchedule,
        walker: GraphWalker,
        metrics: StepMetrics,
    ) -> None:
        self._recorder, self._finder, self._tracer = recorder, finder, tracer
        self._schedule, self._walker, self._metrics = schedule, walker, metrics
        self._uses = Uses(recorder, tracer)
        self._stores = Stores(recorder, tracer, self._uses)
        self._tracks: dict[Key, _Track] = {}
        self._lengths: dict[Key, float] = {}
        self._moments: list[tuple[int, int]] = []
        """The steps and the autograd nodes so far, at the last three snapshots."""

    def close(self) -> None:
        self._stores.close()

    def on_script_end(self) -> None:
        self._uses.on_script_end()

    def on_step(self, loop: Loop, frame: FrameType) -> None:
        if not self._schedule.last_steps.keys() <= set(self._finder.loops.values()):
            self._start_over()
        self._uses.on_step(loop, frame)
        self._stores.on_step(
            loop, may_rest=self._schedule.jumps.is_between_leaps(self._finder.steps)
        )
        self.needs_next_step = self._stores.is_looking_closely

    def _start_over(self) -> None:
        """What grew in a loop that was only a part of a step says nothing."""
        self._tracks = {key: _Track(track.holding) for key, track in self._tracks.items()}
        self._schedule.start_over()
        self._stores.close()
        self._stores = Stores(self._recorder, self._tracer, self._uses)

    def on_snapshot(self, loop: Loop, frame: FrameType, inventory: Inventory) -> None:
        self._moments = [*self._moments[-2:], (self._finder.steps, nodes_created() or 0)]
        changed, suspects = [], []
        for key, tally in inventory.tallies.items():
            track = self._tracks.setdefault(key, _Track())
            before = track.holding
            track.holding = self._measure(key, tally, track, inventory)
            if track.holding != before:
                changed.append(track.holding)
            if suspect := self._follow(track, before, track.holding, tally):
                suspects.append(suspect)
        gone = [key for key in self._tracks if key not in inventory.tallies]
        for key in gone:
            del self._tracks[key]
        self._lengths = {key: inventory.mean_length(key) for key in inventory.entries}
        resident_bytes = None
        with tolerating(OSError):
            resident_bytes = resident_and_peak_bytes()[0]
        steps = {one.number: one.steps for one in self._finder.loops.values()}
        heap_bytes = self._metrics.slow_heap_bytes() if any(x.is_costly for x in suspects) else None
        self._recorder.add(
            HeapSnapshot(steps, resident_bytes, changed, gone, nodes_created(), heap_bytes)
        )
        self._stores.watch(suspects)
        self.needs_next_step = self._stores.is_looking_closely

    def _measure(self, key: Key, tally: Tally, track: _Track, inventory: Inventory) -> Holding:
        before, nodes = track.holding, nodes_of(tally.with_graph)
        numbers = numbers_of(nodes)
        identities = frozenset({*tally.identities, *numbers})
        container = self._grown_container(key, tally, inventory)
        holding = Holding(
            *key,
            tally.item,
            round(tally.count, 2),
            round(tally.size_bytes),
            round(tally.visible_bytes),
            round(tally.graphs, 2),
            round(tally.descriptors, 2),
            kept=not identities.isdisjoint(track.identities),
            container=container,
            entries=inventory.entries[key[0], container] if container else 0,
            bound=tally.newest.bound,
            device_bytes={name: x for name, x in tally.bytes_by_memory.items() if name != HOST},
            name=before.name if before else tally.name,
            library=before.library if before else tally.library,
        )
        old_numbers = track.node_numbers
        track.identities, track.node_numbers = identities, numbers
        is_replaced = old_numbers and numbers and old_numbers.isdisjoint(numbers)
        is_open = (
            track.links < _ENOUGH_CHAIN_LINKS and track.misses < _MOST_CHAIN_MISSES + track.links
        )
        if is_replaced and is_open and tally.graphs <= _MOST_CHAIN_VALUES:
            extends = self._walker.reaches(nodes, old_numbers, min(old_numbers))
            track.links, track.misses = track.links + extends, track.misses + (not extends)
            holding = replace(holding, extends_graph=extends)
        gains_graphs = before and holding.kept and holding.graphs > before.graphs
        if (holding.extends_graph or gains_graphs) and track.graph_sizes < _MOST_GRAPH_SIZES:
            track.graph_sizes += 1
            if rates := self._graph_rates(tally, inventory):
                on_devices = {name: x for name, x in rates.items() if name != HOST}
                holding = replace(
                    holding,
                    graph_bytes_per_step=sum(rates.values()),
                    graph_device_bytes_per_step=on_devices,
                )
        return holding

    def _grown_container(self, key: Key, tally: Tally, inventory: Inventory) -> str | None:
        if not self._moments[1:] or ANY_ITEM not in key[1]:
            return None
        paths = (hop.path for hop in tally.newest.from_root()[:-1])
        grown = (
            path
            for path in paths
            if inventory.mean_length((key[0], path)) > self._lengths.get((key[0], path), 0)
        )
        return next(grown, None)

    def _graph_rates(self, tally: Tally, inventory: Inventory) -> dict[str, float] | None:
        """From the interval before the last, whose tensors no variable of the loop still holds."""
        if len(self._moments) < 3:
            return None
        (first_step, first_node), (last_step, last_node), _ = self._moments
        known = {x for one in inventory.tallies.values() for x in one.storages}
        weights = [size_of_item(x, type_info(x)).storage for x in inventory.parameters]
        known.update(map(id, weights))
        numbers = range(first_node, last_node)
        may_be_split = self._finder.has_retained_graph and bool(self._metrics.last.device_bytes)
        roots = nodes_of(tally.with_graph)
        sizes_bytes = self._walker.bytes_by_memory(roots, numbers, known, may_be_split=may_be_split)
        if sizes_bytes is None or tally.graphs > len(tally.with_graph):  # only a sample
            return None
        return {name: x / max(1, last_step - first_step) for name, x in sizes_bytes.items()}

    def _follow(
        self, track: _Track, before: Holding | None, now: Holding, tally: Tally
    ) -> Suspect | None:
        """Whether a path's rise calls for closer snapshots, and for a trace."""
        if before is None:
            return None
        added_bytes = now.size_bytes - before.size_bytes
        has_more = now.count > before.count and now.kept
        if has_more or (now.count == before.count and added_bytes > 0):
            track.rises += 1
        elif not now.extends_graph:
            track.rises *= now.count >= before.count and added_bytes >= 0
            return None
        rate_bytes = added_bytes / max(1, self._moments[-1][0] - self._moments[-2][0])
        is_large = added_bytes >= _LARGE_RISE_BYTES or rate_bytes >= _LARGE_RISE_BYTES_PER_STEP
        is_costly = (
            now.extends_graph
            or (has_more and (now.graphs > before.graphs or now.descriptors > before.descriptors))
            or (has_more and now.item == "RemovableHandle")  # which cost time, and hardly memory
            # Inputs of random length also get larger now and then.
            or (is_large and (has_more or track.rises >= 3))
        ) and now.bound != "capped"
        if is_costly:
            self._schedule.hurry((now.scope, now.path))
        is_notable = (
            now.item in ("tensor", "array")
            or rate_bytes >= _SMALL_RISE_BYTES_PER_STEP
            or (now.item == "int" and self._schedule.jumps.has_more_descriptors)
        )
        if is_costly or (track.rises >= (2 if has_more else 4) and is_notable):
            return Suspect(now if has_more else replace(now, container=None), tally, is_costly)
        return None
