"""A forked worker gets its own copy of each page of Python objects that it reads."""

from collections.abc import Iterator

from pitfalls.diagnose.findings import Finding
from pitfalls.diagnose.rules.evidence import Evidence, size
from pitfalls.store.cost_records import CopiedPages

COSTLY_COPIED_BYTES = 8 * 2**20
"""In one worker."""


def findings(evidence: Evidence) -> Iterator[Finding]:
    copied = evidence.recording.last(CopiedPages)
    if copied and copied.size_bytes >= COSTLY_COPIED_BYTES:
        yield Finding(
            "copy_on_read",
            "worker_copy_on_read",
            f"The data set keeps {copied.items:,} Python objects. Reading one changes its "
            "reference count, so each worker ends up with a copy of them all.",
            f"{size(copied.size_bytes)} copied by one worker so far",
            "Keep the data in a NumPy array or a tensor.",
            copied.place,
            holder=copied.holder,
            share=0.5,
        )
