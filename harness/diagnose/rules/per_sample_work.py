"""Work for each sample that could be done for the whole batch, or once beforehand."""

from collections.abc import Iterator

from pitfalls.diagnose.findings import Finding
from pitfalls.diagnose.rules.costs import Costs, costliest_line, duration, seconds
from pitfalls.diagnose.rules.evidence import Evidence, size
from pitfalls.store.cost_records import LineValues, ModelInput, StepValues, StepWork

COSTLY_ROWS = 500
"""Batches up to that size are what most loaders have."""
NOTABLE_ROWS = 128
COSTLY_ROWS_SHARE = 0.35
CHEAP_ROW_S = 30e-6
LEAST_RUNS = 8
LEAST_CALLS = 500
CHEAP_CALL_S = 1e-3
LEAST_MASKS = 32
LEAST_READ_BYTES = 4 * 2**20
LEAST_READ_RATIO = 100
"""A crop of a decoded photograph stays well under this."""
LEAST_SEARCHED = 2_000
# No search is quicker than this for each item, so a line that is cannot have read them all.
_LEAST_S_PER_ITEM = {
    "array": 1e-10,
    "floats": 1e-10,
    "table": 1e-10,
    "objects": 3e-9,
    "arrays": 3e-9,
}
_FETCHING = (
    *("select", "stack", "empty", "to", "lift_fresh", "detach_"),
    *("randperm", "random_", "item", "resolve_conj", "resolve_neg"),
)


def _row_by_row(costs: Costs, work: StepWork) -> Iterator[Finding]:
    loading = [x for x in costs.in_loop(work.loop) if x.phase == "loading"]
    places = {x.stack[0] for x in loading if x.stack}
    operators = [x for line in work.lines if line.place in places for x in line.operators]
    rows = max((x.count for x in operators if x.name in ("select", "lift_fresh")), default=0)
    rows = min(rows, max((x.batch_size or 0 for x in costs.loaders), default=0))
    # The line of a `for` can do more than fetch.
    others = sum(x.count for x in operators if x.name not in _FETCHING)
    is_cheap = seconds(loading) <= CHEAP_ROW_S * rows * costs.steps_in(work.loop)
    if costs.loaders and rows >= NOTABLE_ROWS and others < rows / 4 and is_cheap:
        loader = max(costs.loaders, key=lambda x: x.place in places)
        finding = Finding(
            "per_sample_work",
            "loader_row_by_row",
            "The loader only picks rows out of memory, one at a time, and stacks them again.",
            f"{rows:,} rows in a batch",
            "Index the tensors once for each batch, by hand or with "
            "DataLoader(batch_size=None, sampler=BatchSampler(...)).",
            loader.made_at or loader.place,
            count=rows,
            is_note=rows < COSTLY_ROWS,
        )
        yield from costs.priced(
            finding, time_s=seconds(loading), avoidable=0.9, least_share=COSTLY_ROWS_SHARE
        )


def _searched(costs: Costs, traced: StepValues, line: LineValues) -> Iterator[Finding]:
    spent = [x for x in costs.at(line.place) if x.phase in ("loading", "other")]
    spent = [x for x in spent if x.activity in (None, "library", "pandas", "row_lookup")]
    steps = costs.steps_in(traced.loop)
    for operand in sorted(line.operands, key=lambda x: -x.length):
        # A library may be given a whole list to take a few items, as random.sample is.
        is_list = operand.sort in ("objects", "arrays")
        time_s = seconds(x for x in spent if not (is_list and x.activity == "library"))
        if operand.is_searched:  # the sampler only gets its turn at a later line
            outside = (x for x in costs.in_loop(traced.loop) if x.phase in ("loading", "other"))
            time_s = max(time_s, min(line.time_s * steps, seconds(outside)))
        run_s = time_s / steps / line.runs
        is_read = operand.is_whole and run_s >= operand.length * _LEAST_S_PER_ITEM[operand.sort]
        # Arithmetic on all of some floats, once in a step, is what a model or a simulator does.
        is_lookup = line.runs >= LEAST_RUNS or operand.sort != "floats"
        is_masked = operand.is_reread and operand.sort == "array" and line.runs >= LEAST_MASKS
        is_again = is_masked or (operand.is_lasting and is_lookup)
        if is_again and operand.length >= LEAST_SEARCHED and is_read:
            finding = Finding(
                "per_sample_work",
                "dataframe_row_lookup",
                f"Each run of this line goes through all {operand.length:,} items of the same "
                "collection again.",
                f"{duration(run_s)} for each of {line.runs:,.0f} runs in a step",
                "Build what is needed once: an index, a dict or a set to look things up in."
                if operand.is_lasting
                else "Group them in one pass, with bincount, index_add or scatter_reduce.",
                line.place,
                holder=operand.name,
                count=line.runs,
            )
            yield from costs.priced(finding, time_s=time_s, avoidable=0.95)
            return


def _read_and_dropped(costs: Costs, traced: StepValues) -> Iterator[Finding]:
    read_bytes = traced.read_bytes or 0
    if (
        read_bytes >= max(LEAST_READ_BYTES, LEAST_READ_RATIO * traced.batch_bytes)
        and traced.batch_bytes
    ):
        spent = [x for x in costs.in_loop(traced.loop) if x.phase in ("loading", "other")]
        finding = Finding(
            "per_sample_work",
            None,
            "Each step reads far more from files than goes into its batch.",
            f"{size(read_bytes)} read for a batch of {size(traced.batch_bytes)}",
            "Read the file once and keep it, map it into memory, or read only the part needed.",
            place := costliest_line(spent),
        )
        own = (x for x in spent if place in x.stack)
        yield from costs.priced(finding, time_s=seconds(own), avoidable=0.95)


def _through_pandas(costs: Costs) -> Iterator[Finding]:
    spent = costs.where(
        lambda x: (
            x.activity in ("pandas", "row_lookup")
            and x.stack
            and (costs.runs[x.stack[0]] >= LEAST_RUNS or x.activity == "row_lookup")
        )
    )
    finding = Finding(
        "per_sample_work",
        "dataframe_row_lookup",
        "pandas is asked for each sample, and builds its objects anew for each answer.",
        "",
        "Turn the columns into NumPy arrays once, and index those.",
        costliest_line(spent),
    )
    yield from costs.priced(finding, time_s=seconds(spent), avoidable=0.95)


def _one_call_each(evidence: Evidence) -> Iterator[Finding]:
    costs = evidence.costs
    latest = {tuple(x.stack): x for x in evidence.recording.of(ModelInput) if x.stack}
    for call in (x for x in latest.values() if x.is_next_row):
        loop = evidence.timeline.loops.get(-1 if call.loop is None else call.loop)
        if loop and loop.kind == "forward" and loop.steps >= LEAST_CALLS:
            time_s = seconds(x for x in costs.in_loop(loop.number) if call.stack[0] in x.stack)
            finding = Finding(
                "per_sample_work",
                None,
                "The model is called on one row after another of a tensor that holds them all.",
                f"{loop.steps:,} calls of {duration(time_s / loop.steps)}",
                "Call it on batches of rows.",
                call.stack[0],
                count=loop.steps,
            )
            if time_s <= CHEAP_CALL_S * loop.steps:
                yield from costs.priced(finding, time_s=time_s, avoidable=0.9)


def findings(evidence: Evidence) -> Iterator[Finding]:
    costs = evidence.costs
    for work in costs.logged_steps:
        yield from _row_by_row(costs, work)
    for traced in costs.traced_steps:
        yield from _read_and_dropped(costs, traced)
        loaders = {x.place for x in costs.loaders}
        for line in (x for x in traced.lines if x.results != "same" and x.place not in loaders):
            yield from _searched(costs, traced, line)
    yield from _through_pandas(costs)
    yield from _one_call_each(evidence)
