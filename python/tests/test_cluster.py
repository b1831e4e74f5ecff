import os
import shutil
import signal
import threading
import time
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from pathlib import Path

import pytest
from distributed import Client, LocalCluster

import ttft


class Watched(Executor):
    """Calls `before` as each batch goes out."""

    def __init__(self, executor, before):
        self.executor, self.before, self.batches = executor, before, 0

    def submit(self, function, /, *arguments):
        self.before()
        self.batches += 1
        return self.executor.submit(function, *arguments)


class Deadly(Executor):
    """Kills the worker that first gets a batch, with that batch in its hands, and notes its process in `marker`."""

    def __init__(self, executor, marker):
        self.executor, self.marker = executor, marker

    def submit(self, function, /, *arguments):
        marker = self.marker

        def task(*arguments):
            try:
                with marker.open("x") as file:
                    file.write(str(os.getpid()))
            except FileExistsError:
                return function(*arguments)
            os.kill(os.getpid(), 9)

        return self.executor.submit(task, *arguments)


def test_dask_loses_a_worker_and_no_file_differs(files, with_files, tmp_path):
    ttft.run(with_files, out="local")
    settings = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(**settings, processes=True) as cluster, Client(cluster) as client:
        workers, deadly = client.run(os.getpid).values(), Deadly(client.get_executor(), tmp_path / "killed")
        # The workers cannot find the scenario's files on any disk.
        executor = Watched(deadly, lambda: shutil.rmtree(with_files.parent, ignore_errors=True))
        ttft.run(with_files, out="spread", executor=executor, batch_size=5)
    assert len(workers) == 2 and int((tmp_path / "killed").read_text()) in workers
    assert executor.batches == 3
    assert files(Path("spread")) == files(Path("local"))


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("r1-hide-vs-stream", "workload.requests=100"),
        ("retry-vs-fallback", "repeats=2"),
        ("interactive-vs-batch", "workload.requests=200"),
        ("disaggregation", "workload.requests=100"),
        ("hosted-cache", "workload.requests=50"),
    ],
)
def test_every_kind_of_figure_comes_back(files, name, change):
    ttft.run(name, change, out="local")
    with ThreadPoolExecutor(2) as threads:
        ttft.run(name, change, out="spread", executor=threads)
    assert files(Path("spread")) == files(Path("local"))


def test_a_profile_travels_too(command):
    table = "Traffic request rate: 1\nSuccessful requests: 100\nBenchmark duration (s): 100\n"
    table += "Total input tokens: 10000\nTotal generated tokens: 1000\nMedian TTFT (ms): 90\nMean TPOT (ms): 20\n"
    Path("bench.txt").write_text(table)
    assert command("calibrate", "endpoint", "bench.txt", "--no-plots", "--out=fit").returncode == 0
    changes = {"engine.profile": "fit", "workload.requests": 50}
    local = ttft.run("endpoint", changes, plots=False)
    with ThreadPoolExecutor(1) as thread:
        executor = Watched(thread, lambda: shutil.rmtree("fit", ignore_errors=True))
        assert ttft.run("endpoint", changes, plots=False, executor=executor).data == local.data


def test_a_workers_error_is_the_local_one():
    scenario = {
        "timing": {"step": "1000h"},
        "engine": {"max_num_seqs": 1},
        "workload": {"concurrency": 1, "requests": 1000, "prompt_tokens": 1, "answer_tokens": 1},
        "sweep": {"seed": [1]},
    }
    with pytest.raises(ttft.InputError, match="100 simulated years") as local:
        ttft.run(scenario)
    with ThreadPoolExecutor(1) as thread, pytest.raises(ttft.InputError) as spread:
        ttft.run(scenario, executor=thread)
    assert str(spread.value) == str(local.value)


@pytest.mark.parametrize("delay", [0, 0.3])
def test_ctrl_c_cancels_the_batches_that_wait(monkeypatch, delay):
    # On a busy machine, a new thread may get far before the thread that started it goes on.
    start = threading.Thread.start
    monkeypatch.setattr(threading.Thread, "start", lambda thread: (start(thread), time.sleep(delay)))
    waiting = []

    class Stuck(Executor):
        def submit(self, function, /, *arguments):
            waiting.append(Future())
            if len(waiting) == 3:
                signal.raise_signal(signal.SIGINT)
            return waiting[-1]

    with pytest.raises(KeyboardInterrupt):
        ttft.run("starter", {"workload.rate": 1, "sweep.seed": [1, 2, 3]}, executor=Stuck(), out="out")
    assert [future.cancelled() for future in waiting] == [True] * 3
    assert not list(Path("out").iterdir())


def test_a_worker_of_another_release_is_refused():
    class Older(ThreadPoolExecutor):
        def submit(self, function, batch, files):
            return super().submit(function, batch.replace(ttft.__version__, "0.0.1", 1), files)

    with Older(1) as executor, pytest.raises(ttft.InputError, match="same release"):
        ttft.run("starter", executor=executor)
