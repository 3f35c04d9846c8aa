"""A forked worker has copied {COSTLY_BYTES:bytes} of pages by reading the data set's objects."""

from collections.abc import Iterator

from pitfalls.diagnose.model import MIB, Finding, Kind, Message
from pitfalls.diagnose.profile import Profile
from pitfalls.store.records.data import CopiedPages

COSTLY_BYTES = 8 * MIB

KIND = Kind("copy_on_read", "growth", order=90, needs=("loaders", "copied_pages"), memory="host")
COPIED = Message(
    cause="The data set keeps {copied.items:,} Python objects. Reading one changes its reference "
    "count, so each worker ends up with a copy of them all.",
    cost="{copied.size_bytes:bytes} copied by one worker so far",
    fix="Keep the data in a NumPy array or a tensor.",
    case="worker_copy_on_read",
)


def check(profile: Profile) -> Iterator[Finding]:
    copied = profile.last(CopiedPages)
    if copied and copied.size_bytes >= COSTLY_BYTES:
        yield Finding(COPIED, copied.place, {"copied": copied}, holder=copied.holder, share=0.5)
