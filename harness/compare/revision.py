"""A git revision beside the working tree. It only reads the repository."""

import os
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

from pitfalls.diagnose.launch.script import scratch_folder
from pitfalls.diagnose.launch.target import SOURCE_SUFFIXES, Target
from pitfalls.errors import UsageError

_SUBMODULE_MODE = "160000"
_MOST_MIRRORED_ENTRIES = 1000


def _git(folder: Path, *arguments: str | Path, index: Path | None = None) -> str:
    # As inside a hook, these would lead every command to the user's own repository.
    unset = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE")
    environment = {name: x for name, x in os.environ.items() if name not in unset}
    environment["GIT_OPTIONAL_LOCKS"] = "0"  # or a look into a submodule refreshes its index
    environment |= {"GIT_INDEX_FILE": str(index)} if index else {}
    if shutil.which("git") is None:
        raise UsageError("--against needs git")
    command = ["git", "-C", folder, "-c", "core.splitIndex=false", *arguments]
    done = subprocess.run(command, env=environment, capture_output=True, stdin=subprocess.DEVNULL)
    if done.returncode:
        cause = os.fsdecode(done.stderr).strip().partition("\n")[0].removeprefix("fatal: ")
        raise UsageError(f"--against: {cause}")
    return os.fsdecode(done.stdout).rstrip("\n")


def _is_small_folder(path: Path) -> bool:
    is_folder = path.is_dir() and not path.is_symlink()
    return is_folder and not next(islice(path.rglob("*"), _MOST_MIRRORED_ENTRIES, None), None)


def _link(original: Path, copy: Path) -> None:
    """What the revision has itself is kept, and so is a module that has become a package since."""
    if original.name in ("__pycache__", ".git"):
        return
    if not os.path.lexists(copy) and not Path(f"{copy}.py").exists():
        with suppress(NotADirectoryError, FileExistsError):
            copy.parent.mkdir(parents=True, exist_ok=True)
            if _is_small_folder(original) and os.access(original, os.R_OK):
                copy.mkdir()  # so that the old side's outputs go with it, and rmtree works
            elif original.is_file() and original.suffix.lower() in SOURCE_SUFFIXES:
                shutil.copy2(original, copy)  # or it would look for its neighbours at today's
            else:
                copy.symlink_to(original)
    if copy.is_dir() and not copy.is_symlink() and original.is_dir():
        for inner in original.iterdir():
            _link(inner, copy / inner.name)


def _check_out(tree: Path, commit: str, copy: Path) -> None:
    """As a repository of its own, since scripts log their commit, with the untracked files too."""
    hashes = _git(tree, "rev-parse", "--show-object-format")
    copy.mkdir(parents=True, exist_ok=True)
    _git(copy, "init", "--quiet", "--template=", f"--object-format={hashes}")
    objects = tree / _git(tree, "rev-parse", "--git-path", "objects")
    (copy / ".git/objects/info/alternates").write_bytes(os.fsencode(objects) + b"\n")
    (copy / ".git/HEAD").write_text(f"{commit}\n")
    reading = ("read-tree", "-u", "--reset", "--no-recurse-submodules", commit)
    _git(tree, "--work-tree", copy, *reading, index=copy / ".git/index")
    for entry in filter(None, _git(copy, "ls-files", "--stage", "-z").split("\0")):
        (mode, inner_commit, _), name = entry.partition("\t")[0].split(), entry.partition("\t")[2]
        if mode == _SUBMODULE_MODE and (tree / name / ".git").exists():
            _check_out(tree / name, inner_commit, copy / name)
    for name in filter(None, _git(tree, "ls-files", "--others", "--directory", "-z").split("\0")):
        _link(tree / name, copy / name)


def _link_surroundings(tree: Path, copy: Path) -> None:
    """So that `../data` is found."""
    for parent, parent_copy in zip(tree.parents, copy.parents, strict=False):
        with suppress(PermissionError):
            for name in set(os.listdir(parent)) - set(os.listdir(parent_copy)):
                (parent_copy / name).symlink_to(parent / name)


@dataclass(frozen=True)
class Revision:
    name: str
    commit: str
    tree: Path

    @classmethod
    def named(cls, name: str) -> "Revision":
        tree = Path(_git(Path.cwd(), "rev-parse", "--show-toplevel")).resolve()
        try:
            commit = _git(tree, "rev-parse", "--verify", "--end-of-options", f"{name}^{{commit}}")
        except UsageError:
            raise UsageError(f"--against: this repository has no revision {name}") from None
        return cls(name, commit, tree)

    def diff(self) -> str:
        """By plumbing, since `git diff` refreshes the index."""
        options = ("--patch", "--find-renames", "--submodule=diff")
        return _git(self.tree, "-c", "core.quotePath=false", "diff-index", *options, self.commit)

    @contextmanager
    def checked_out(self, today: Target) -> Iterator[Target]:
        """The same command, in a copy of the revision that is gone afterwards."""
        with scratch_folder() as scratch:
            copy = scratch.resolve().joinpath(*self.tree.parts[1:])
            _check_out(self.tree, self.commit, copy)
            _link_surroundings(self.tree, copy)
            yield self._moved(today, copy)

    def _moved(self, today: Target, copy: Path) -> Target:
        def moved(word: str) -> str:
            """A path into the tree, unless the copy only links there, as to a `.venv`."""
            start, sign, path = word.rpartition("=") if word.startswith("-") else ("", "", word)
            if not os.path.isabs(path):
                return word
            real = Path(path).parent.resolve() / Path(path).name
            if not real.is_relative_to(self.tree):
                return word
            old = copy / real.relative_to(self.tree)
            return word if old.resolve() == real.resolve() else f"{start}{sign}{old}"

        folder = copy / Path(today.folder).resolve().relative_to(self.tree)
        folder.mkdir(parents=True, exist_ok=True)
        if today.file and not (folder / moved(today.file)).is_file():
            raise UsageError(f"{self.name} has no {today.file}")
        return replace(
            today,
            command=list(map(moved, today.command)),
            folder=str(folder),
            environment={name: moved(x) for name, x in today.environment.items()}
            | {"PWD": str(folder)},
            moved=(str(self.tree), str(copy)),
        )
