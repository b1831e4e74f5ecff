"""Hands batches of points to an executor. Scheduling, and a lost worker's batches, are the executor's business."""

from __future__ import annotations

from collections.abc import Iterator
from concurrent.futures import FIRST_COMPLETED, Executor, Future, wait
from typing import Any

from . import _native


def simulate(batch: str, files: list[bytes]) -> list[_native.Done]:
    """Runs on a worker."""
    return _native.run_batch(batch, files)


def share(executor: Executor, files: list[bytes]) -> list[Any]:
    """Dask copies a task's arguments into its graph. So each file is sent once, as a task that the batches need."""
    client = getattr(executor, "_client", None) if type(executor).__module__.startswith("distributed.") else None
    return [client.submit(bytes, file) if client else file for file in files]


def spread(
    executor: Executor, interrupt: _native.Interrupt, batches: list[tuple[str, list[int]]], files: list[bytes]
) -> Iterator[_native.Done]:
    pending: set[Future[list[_native.Done]]] = set()
    shared = share(executor, files)
    try:
        for batch, places in batches:
            pending.add(executor.submit(simulate, batch, [shared[place] for place in places]))
        while pending and not interrupt.is_set():
            done, pending = wait(pending, timeout=0.1, return_when=FIRST_COMPLETED)
            for future in done:
                yield from future.result()
    finally:
        for future in pending:
            future.cancel()
