"""A Prefect worker that forks flow runs from a fork server with the heavy modules preloaded.

Run this module with the work pool's name as its argument. Forking cuts a flow run's startup time
to a tenth. When a flow run is cancelled or marked as crashed, or the worker stops, the process
receives SIGTERM and has GRACE_SECONDS to write a checkpoint.
"""

import asyncio
import logging
import multiprocessing
import os
import runpy
import signal
import socket
import sys
import time
import warnings
from contextlib import suppress
from multiprocessing.process import BaseProcess

import httpx
from anyio.abc import TaskStatus
from prefect.client.schemas import FlowRun
from prefect.client.schemas.responses import WorkerFlowRunResponse
from prefect.exceptions import ObjectNotFound
from prefect.states import Cancelled
from prefect.workers.process import ProcessJobConfiguration, ProcessWorker, ProcessWorkerResult

from flows.orchestration.gpu_check import check_gpu
from interp_core.errors import InterpError
from tasks.settings import Settings, load_settings

COMMON_MODULES = [
    "prefect.workers.process",
    "prefect.flow_engine",
    "flows.orchestration.entrypoints",
    "tasks.store.s3",
]
PRELOADED_MODULES = {
    "cpu": [*COMMON_MODULES, "review.label_studio.preload", "tasks.steps.write_report"],
    "gpu": [
        *COMMON_MODULES,
        "tasks.steps.train_layerwise",
        "tasks.steps.train_prototypes",
        "tasks.steps.evaluate_corruptions",
        "tasks.steps.evaluate_shard",
        "tasks.steps.train_reference",
    ],
}
"""Importing torch does not initialise CUDA, whose context a forked process could not use."""
STATE_POLL_SECONDS = 2
GRACE_SECONDS = 30
ABORTED_STATE_TYPES = ("CANCELLING", "CANCELLED", "CRASHED")


class ForkingWorker(ProcessWorker):
    def __init__(self, pool: str, settings: Settings) -> None:
        # The cpu pool is unlimited: top-level flows in all slots would deadlock on their own steps.
        limit = settings.training_slots if pool == "gpu" else None
        name = f"{pool} {socket.gethostname()}-{os.getpid()}"
        super().__init__(pool, name=name, limit=limit, prefetch_seconds=0)
        self._alive_file = settings.alive_file
        self._fork_context = multiprocessing.get_context("forkserver")
        self._fork_context.set_forkserver_preload(PRELOADED_MODULES[pool])
        self._is_gpu_pool = pool == "gpu"
        self._requires_gpu = settings.requires_gpu
        self._processes: set[BaseProcess] = set()
        self._is_stopping = False

    @classmethod
    def __dispatch_key__(cls) -> str:
        """Use a separate key, so that ProcessWorker stays registered for process pools."""
        return "interp"

    async def run_until_stopped(self) -> None:
        """Serve until SIGTERM or SIGINT, or until Prefect has been unreachable for minutes."""
        if self._alive_file:  # A restarted container keeps the previous process's file.
            self._alive_file.unlink(missing_ok=True)
        # This also starts the fork server, so that the first flow run does not wait for imports.
        device_check = self._fork_context.Process(
            target=_check_device, args=(self._is_gpu_pool, self._requires_gpu)
        )
        device_check.start()
        device_check.join()
        if device_check.exitcode:
            sys.exit(1)
        stop_event = asyncio.Event()
        polling_task = asyncio.create_task(self.start())
        polling_task.add_done_callback(lambda _: stop_event.set())
        for signal_number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(signal_number, stop_event.set)
        await stop_event.wait()
        self._is_stopping = True
        await asyncio.gather(*map(_terminate_process, list(self._processes)))
        await asyncio.sleep(0.5)  # Allow the final states to be reported.
        polling_task.cancel()
        with suppress(asyncio.CancelledError):
            await polling_task

    async def get_and_submit_flow_runs(self) -> list[FlowRun]:
        return [] if self._is_stopping else await super().get_and_submit_flow_runs()

    async def _get_scheduled_flow_runs(self) -> list[WorkerFlowRunResponse]:
        """Touch the alive file here: until the first sync, the caller returns without a request."""
        flow_runs = await super()._get_scheduled_flow_runs()
        if self._alive_file:
            self._alive_file.touch()
        return flow_runs

    async def run(
        self,
        flow_run: FlowRun,
        configuration: ProcessJobConfiguration,
        task_status: TaskStatus[int] | None = None,
    ) -> ProcessWorkerResult:
        process = self._fork_context.Process(
            target=_execute_flow_run, args=(str(flow_run.id), configuration.env)
        )
        process.start()
        self._processes.add(process)
        if task_status:
            task_status.started(process.pid or 0)
        is_aborted = False
        try:
            while not await _wait_for_exit(process, STATE_POLL_SECONDS):
                with suppress(httpx.HTTPError, TimeoutError, ObjectNotFound):
                    state = await asyncio.wait_for(self._get_state_type(flow_run), 5)
                    if is_aborted := state in ABORTED_STATE_TYPES:
                        await _terminate_process(process)
                        # The terminated process reports a crash; restore the cancellation.
                        if state != "CRASHED":
                            await self.client.set_flow_run_state(
                                flow_run.id, Cancelled(), force=True
                            )
        finally:
            if not process.is_alive():
                self._processes.discard(process)
        exit_code = 0 if is_aborted else process.exitcode or 0
        return ProcessWorkerResult(status_code=exit_code, identifier=str(process.pid))

    async def _get_state_type(self, flow_run: FlowRun) -> str:
        try:
            state = (await self.client.read_flow_run(flow_run.id)).state
        except ObjectNotFound:
            return "CANCELLED"
        return state.type.value if state else ""


def _check_device(is_gpu_pool: bool, requires_gpu: bool) -> None:
    try:
        if is_gpu_pool:
            check_gpu(required=requires_gpu)
    except InterpError as error:
        sys.exit(f"The worker did not start. {error}")


def _execute_flow_run(flow_run_id: str, environment: dict[str, str | None]) -> None:
    os.environ.update({name: value for name, value in environment.items() if value is not None})
    log = logging.getLogger("interp")
    log.addHandler(logging.StreamHandler())
    log.setLevel(logging.INFO)
    log.propagate = False
    sys.argv = ["prefect.engine", flow_run_id]
    warnings.filterwarnings("ignore", "'prefect.engine' found in sys.modules")
    runpy.run_module("prefect.engine", run_name="__main__")


async def _wait_for_exit(process: BaseProcess, timeout: float) -> bool:
    """Return whether the process exits within `timeout` seconds."""
    deadline = time.monotonic() + timeout
    while process.is_alive() and time.monotonic() < deadline:
        await asyncio.sleep(0.05)
    return not process.is_alive()


async def _terminate_process(process: BaseProcess) -> None:
    process.terminate()
    if not await _wait_for_exit(process, GRACE_SECONDS):
        process.kill()


if __name__ == "__main__":
    asyncio.run(ForkingWorker(sys.argv[1], load_settings()).run_until_stopped())
