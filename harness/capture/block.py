"""Watches a block of a process that is under way, with the children that it starts meanwhile.

An inner watch pauses the outer one, since two would measure each other.
"""

import os
import shutil
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, replace

from pitfalls.capture import gc_hook
from pitfalls.capture.errors import tolerating
from pitfalls.capture.sampling.stack_samples import forget_roles
from pitfalls.capture.session import Session, Settings
from pitfalls.capture.startup import variables_for_children
from pitfalls.capture.user_code import Main, choose_main
from pitfalls.store.records.writer import PROCESSES_FOLDER, RecordingWriter


@contextmanager
def _with_variables(ours: dict[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in ours}
    os.environ.update(ours)
    try:
        yield
    finally:
        for name, value in before.items():
            if os.environ.get(name) != ours[name]:
                continue  # the script has set its own
            if value is None:
                del os.environ[name]
            else:
                os.environ[name] = value


def _hand_over(folder: str, outer: Session) -> None:
    """The outer watch gets what was recorded in its stead, and goes on."""
    ours, theirs = (os.path.join(x, PROCESSES_FOLDER) for x in (folder, outer.settings.folder))
    with tolerating(OSError):
        shutil.copytree(ours, theirs, dirs_exist_ok=True)
    outer.resume()


class Block:
    _threads: list[int] = []
    """Those of the blocks that are open."""

    def __init__(self, folder: str, start_folder: str, main: Main) -> None:
        thread, outer = threading.get_ident(), Session.attached
        if set(Block._threads) - {thread}:
            raise RuntimeError("pitfalls.watch() is already open in another thread")
        self.step_limit = outer.settings.step_limit if outer else 0
        settings = Settings(folder, start_folder, self.step_limit, is_for_block=True)
        if outer:
            settings = replace(settings, stops_at_s=outer.settings.stops_at_s)
        with ExitStack() as undo:
            Block._threads.append(thread)
            undo.callback(Block._threads.remove, thread)
            if outer:
                outer.pause()
                undo.callback(_hand_over, folder, outer)
            else:
                undo.callback(gc_hook.attach())
            undo.callback(forget_roles)
            undo.callback(choose_main, choose_main(main))
            forget_roles()
            undo.enter_context(
                _with_variables(variables_for_children(asdict(settings), os.environ))
            )
            writer = RecordingWriter(folder)
            writer.flush()
            self._session = Session(settings, writer)
            self._undo = undo.pop_all()

    def close(self, error: BaseException | None) -> None:
        with self._undo:
            self._session.detach(error)
