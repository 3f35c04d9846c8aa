"""Where Hydra's own application takes over: launcher plugins, and flags such as --cfg."""

import argparse
import logging
import os
import shutil
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from unittest import mock

import hydra
from hydra.errors import HydraException
from omegaconf import DictConfig
from omegaconf.errors import OmegaConfBaseException

from pitfalls.errors import PitfallsError, UsageError
from pitfalls.run.cell import run_cell
from pitfalls.run.plan import Job
from pitfalls.run.pool import Workers
from pitfalls.store.folder import RunFolder

_JOB_FOLDER = ".launcher"


def call_hydra(arguments: list[str], task: Callable[[DictConfig], None]) -> None:
    @hydra.main(config_path="pkg://pitfalls.conf", config_name="config", version_base="1.3")
    def application(config: DictConfig) -> None:
        task(config)

    with (
        mock.patch.object(sys, "argv", ["pitfalls run", *arguments]),
        mock.patch.dict(os.environ, HYDRA_FULL_ERROR="1"),  # raise, so that we can word it
        # Python 3.14 checks help texts, and dies on Hydra's lazy one.
        mock.patch.object(argparse.ArgumentParser, "_check_help", lambda *_: None, create=True),
    ):
        try:
            application()
        except (HydraException, OmegaConfBaseException) as error:
            raise _usage_error(error) from None


def _usage_error(error: Exception) -> UsageError:
    message = " ".join(str(error).partition("Config search path")[0].split())
    if "Could not find 'hydra/launcher/submitit" in message:
        message += ". The submitit launchers come with the extra: pip install '.[slurm]'"
    return UsageError(message)


def launcher_name(hydra_overrides: list[str]) -> str | None:
    """The plugin that the overrides choose, once they are checked. None runs the cells here."""
    if not hydra_overrides:
        return None
    with hydra.initialize_config_module("pitfalls.conf", version_base="1.3"):
        try:
            config = hydra.compose("config", hydra_overrides, return_hydra_config=True)
        except (HydraException, OmegaConfBaseException) as error:
            raise _usage_error(error) from None
    name = str(config.hydra.runtime.choices["hydra/launcher"])
    return None if name == "basic" else name


def _run_job(
    jobs: dict[int, Job],
    folder: RunFolder,
    run_created: str,
    restored: dict[str, str | None],
    config: DictConfig,
) -> None:
    for name, value in restored.items():
        os.environ.pop(name, None)
        os.environ.update({} if value is None else {name: value})
    with folder.locked(config.cell_number), Workers() as workers:
        run_cell(jobs[config.cell_number], folder, workers, run_created, lambda *_: None)


def launch_cells(
    name: str, hydra_overrides: list[str], jobs: dict[int, Job], folder: RunFolder, run_created: str
) -> None:
    """One launcher job per cell, so that a cell's variants share a node."""
    job_folder = folder.path.resolve() / _JOB_FOLDER
    quoted_folder = str(job_folder).replace("'", "\\'")
    defaults = {"hydra.sweep.dir": f"'{quoted_folder}'"}
    if name.startswith("submitit"):
        cells = [job.cell for job in jobs.values()]
        defaults["hydra.launcher.cpus_per_task"] = str(max(cell.cores_needed for cell in cells))
        if any(cell.device.startswith("cuda") for cell in cells):
            defaults["hydra.launcher.gpus_per_node"] = "1"  # or submitit hides the GPUs
    restored: dict[str, str | None] = {}
    if name == "submitit_local":
        # It numbers the GPUs from 0 again, which may be ones that the user must keep off.
        restored["CUDA_VISIBLE_DEVICES"] = os.environ.get("CUDA_VISIBLE_DEVICES")
        defaults["hydra.sweeper.max_batch_size"] = "1"  # cells side by side would spoil timings
    given = {override.partition("=")[0] for override in hydra_overrides}
    arguments = [
        "--multirun",
        *(f"{key}={value}" for key, value in defaults.items() if key not in given),
        *hydra_overrides,
        f"+cell_number={','.join(map(str, jobs))}",
    ]
    shared_folder = RunFolder(Path(folder.path).resolve())
    try:
        call_hydra(arguments, partial(_run_job, jobs, shared_folder, run_created, restored))
    except PitfallsError:
        raise
    except Exception as error:  # each plugin has errors of its own
        cause = str(error).strip().partition("\n")[0]
        raise PitfallsError(f"the launcher {name} failed: {cause} Logs: {job_folder}") from None
    finally:
        logging.shutdown()
    # The jobs' own logs are full of host names and paths, and a sound run needs none of them.
    shutil.rmtree(job_folder, ignore_errors=True)
