import json
import os
import signal
import stat
import subprocess
import sys
import time

import joblib
import pytest
from helpers import run_python

from msaf_camhsa import InputError
from msaf_camhsa.utils.batch import Failure, run_batch
from msaf_camhsa.utils.cluster import use_cluster
from msaf_camhsa.utils.directories import lock_directory
from msaf_camhsa.utils.files import write_text

SCRIPT_HEADER = """
import json, os, pathlib, sys, threading, time, joblib
from msaf_camhsa.utils.batch import Failure, run_batch
joblib.cpu_count = lambda: 2
if sys.argv[1] == "threaded":
    threading.Thread(target=threading.Event().wait, daemon=True).start()
"""

# Item 1 kills its worker once, item 2 every time, and item 3 raises. The script has no `__main__` guard.
KILLED_WORKER_SCRIPT = """
with open("script.runs", "a") as runs:
    runs.write("x")
sys.is_parent_state = True

def run_job(item):
    with open(f"{item}.attempts", "a") as attempts:
        is_first_attempt = not attempts.tell()
        attempts.write("x")
    if item == 2 or (item == 1 and is_first_attempt):
        os.kill(os.getpid(), 9)
    return [6 // (item - 3), hasattr(sys, "is_parent_state")]

results = run_batch(run_job, range(7), title="", n_jobs=2, get_name="track {}".format)
print(json.dumps([result.message if isinstance(result, Failure) else result for result in results]))
"""

# Two long items. The second kills the parent once both have started.
KILLED_PARENT_SCRIPT = """
def run_job(item):
    pathlib.Path(f"{item}.started").touch()
    while item and not pathlib.Path("0.started").exists():
        time.sleep(0.01)
    if item:
        os.kill(os.getppid(), 9)
    time.sleep(20)
    pathlib.Path(f"{item}.finished").touch()

list(run_batch(run_job, range(2), title="", n_jobs=2))
"""

ABANDONED_BATCH_SCRIPT = """
results = run_batch(time.sleep, [0, 20, 20, 20], title="", n_jobs=2)
next(results)
start_time = time.monotonic()
results.close()
print(json.dumps([time.monotonic() - start_time, threading.active_count()]))
"""


@pytest.fixture(autouse=True)
def mock_two_cores(monkeypatch):
    monkeypatch.setattr(joblib, "cpu_count", lambda: 2)


def run_script(body, parent_type, directory):
    (directory / "script.py").write_text(SCRIPT_HEADER + body)
    return subprocess.run([sys.executable, "script.py", parent_type], capture_output=True, cwd=directory, check=False)


def get_worker_pids(**options):
    def get_pid(_):
        time.sleep(0.01)
        return os.getpid()

    return set(run_batch(get_pid, range(6), title="", **options))


@pytest.mark.parametrize("parent_type", ["unthreaded", "threaded"])
def test_workers_exit_during_a_task_when_the_parent_is_killed(parent_type, tmp_path):
    # The workers inherit the captured output, so this returns only when they have exited too.
    process = run_script(KILLED_PARENT_SCRIPT, parent_type, tmp_path)
    assert process.returncode == -signal.SIGKILL
    assert sorted(path.name for path in tmp_path.glob("[01].*")) == ["0.started", "1.started"]


@pytest.mark.parametrize("parent_type", ["unthreaded", "threaded"])
def test_killed_worker_fails_only_its_item_after_one_retry(parent_type, tmp_path):
    process = run_script(KILLED_WORKER_SCRIPT, parent_type, tmp_path)
    results = json.loads(process.stdout)
    assert [result[0] for result in results if isinstance(result, list)] == [-2, -3, 6, 3, 2]
    assert results[2].startswith("track 2: its worker was killed")
    assert results[3].startswith("track 3: ZeroDivisionError")
    assert [(tmp_path / f"{item}.attempts").stat().st_size for item in range(7)] == [1, 2, 2, 1, 1, 1, 1]
    assert (tmp_path / "script.runs").read_text() == "x"
    assert process.stderr.decode().splitlines() == [f": {count}/7" for count in range(1, 8)]
    is_forked = results[0][1]
    assert is_forked == (parent_type == "unthreaded" and sys.platform == "linux")


def test_abandoned_batch_stops_its_workers_and_threads_immediately():
    seconds, thread_count = json.loads(run_python(SCRIPT_HEADER + ABANDONED_BATCH_SCRIPT, "unthreaded"))
    assert seconds < 10
    assert thread_count == 1


def test_workers_are_reused_only_in_the_same_working_directory(tmp_path, monkeypatch):
    monkeypatch.setattr("msaf_camhsa.utils.processes._can_fork", lambda: False)
    first_pids = get_worker_pids(n_jobs=2)
    assert len(first_pids) == 2
    assert os.getpid() not in first_pids
    os.kill(min(first_pids), signal.SIGKILL)
    assert get_worker_pids(n_jobs=2) & first_pids == {max(first_pids)}
    monkeypatch.chdir(tmp_path)
    assert set(run_batch(lambda _: os.getcwd(), range(4), title="", n_jobs=2)) == {str(tmp_path)}


def test_n_jobs_follows_joblib_conventions():
    for options in ({"n_jobs": None}, {"n_jobs": 1}):
        assert get_worker_pids(**options) == {os.getpid()}
    with joblib.parallel_config(backend="threading"):
        assert get_worker_pids(n_jobs=2) == {os.getpid()}
    with pytest.raises(InputError, match="cannot be 0"):
        get_worker_pids(n_jobs=0)


def test_dask_batch_survives_a_killed_worker(tmp_path):
    distributed = pytest.importorskip("distributed")

    def run_job(item):
        if item == 6 and not (tmp_path / "killed").exists():
            (tmp_path / "killed").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return 12 // (item - 11), distributed.get_worker().address

    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with distributed.LocalCluster(**options) as cluster, use_cluster(cluster.scheduler_address):
        *results, failure = run_batch(run_job, range(12), title="", n_jobs=1)
    assert (tmp_path / "killed").exists()
    assert [value for value, _ in results] == [12 // (item - 11) for item in range(11)]
    assert isinstance(failure, Failure)


def test_lock_file_is_writable_by_other_accounts_under_a_private_umask(tmp_path):
    (tmp_path / ".lock").touch(0o444)  # as another account's earlier run leaves it
    previous_umask = os.umask(0o077)
    try:
        with lock_directory(tmp_path / "song.jams"):
            (lock_path,) = tmp_path.glob(".*.lock")
            assert stat.S_IMODE(lock_path.stat().st_mode) == 0o666
    finally:
        os.umask(previous_umask)


@pytest.mark.parametrize("mode", [0o600, 0o664])
def test_write_text_keeps_the_mode_of_a_replaced_file(mode, tmp_path):
    path = tmp_path / "song.lab"
    path.touch()
    path.chmod(mode)
    write_text(path, "new")
    assert stat.S_IMODE(path.stat().st_mode) == mode
