import multiprocessing
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch

from fsnerf_plugin.ops import cpu
from fsnerf_plugin.ops.cpu import threads
from tests.ops.workload import fingerprint, run_every_op

PATIENCE = 60  # seconds; reached only by a hang
# One of nerfstudio's dependencies installs a package named `tests`, which hides ours outside pytest.
PRINT_FINGERPRINT = """
import sys, types, torch
sys.modules["tests"] = types.ModuleType("tests")
sys.modules["tests"].__path__ = [sys.argv[1]]
from tests.ops.workload import fingerprint
torch.set_num_threads(2)
print(fingerprint())
"""


@pytest.fixture(autouse=True)
def two_threads():
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(before)


@pytest.fixture(params=["torch's OpenMP team", "threads of our own"])
def either_pool(request, monkeypatch):
    """The second is what a torch without GNU OpenMP gets."""
    if request.param == "threads of our own":
        monkeypatch.setattr(threads, "_start_openmp_team", None)


@pytest.mark.parametrize("count", [1, 2, 3])
def test_ops_use_as_many_threads_as_torch_and_leave_its_count_alone(count, monkeypatch):
    teams, run = [], threads._run_on_pool
    monkeypatch.setattr(threads, "_start_openmp_team", None)
    monkeypatch.setattr(threads, "_run_on_pool", lambda work, size: (teams.append(size), run(work, size)))
    torch.set_num_threads(count)
    run_every_op()
    assert max(teams, default=1) == count
    monkeypatch.undo()
    run_every_op()
    assert torch.get_num_threads() == count


def test_the_parts_of_a_kernel_run_at_the_same_time(either_pool):
    meeting = threading.Barrier(3, timeout=PATIENCE)

    def meet(part, parts):
        meeting.wait()
        return part, threading.get_ident()

    parts, idents = zip(*threads.run_parallel(meet, 3))
    assert parts == (0, 1, 2) and len(set(idents)) == 3


def test_an_error_on_another_thread_reaches_the_caller(either_pool):
    meeting, caller = threading.Barrier(2, timeout=PATIENCE), threading.get_ident()

    def fail_elsewhere(part, parts):
        meeting.wait()
        if threading.get_ident() != caller:
            raise IndexError("from the worker")

    with pytest.raises(IndexError, match="from the worker"):
        threads.run_parallel(fail_elsewhere, 2)


@pytest.mark.parametrize("count", [1, 2, 3])
def test_the_same_seed_and_thread_count_give_the_same_bits(count, either_pool):
    torch.set_num_threads(count)
    assert len({fingerprint() for _ in range(4)}) == 1
    assert fingerprint(seed=1) != fingerprint()


def test_another_process_gives_the_same_bits():
    expected = fingerprint()
    output = subprocess.check_output([sys.executable, "-c", PRINT_FINGERPRINT, Path(__file__).parents[1]], text=True)
    assert output.split()[-1] == expected


def test_the_thread_count_changes_results_by_rounding_at_most():
    torch.set_num_threads(1)
    expected = run_every_op()
    torch.set_num_threads(3)
    for got, wanted in zip(run_every_op(), expected, strict=True):
        assert (got - wanted).double().norm() <= 1e-5 * wanted.double().norm()


def test_several_threads_may_run_ops_at_once(either_pool):
    seeds = [0, 1, 2, 3] * 3
    expected = [fingerprint(seed) for seed in seeds[:4]] * 3
    with ThreadPoolExecutor(4, initializer=torch.set_num_threads, initargs=(2,)) as pool:
        assert list(pool.map(fingerprint, seeds)) == expected


def test_ops_interrupted_at_any_line_leave_the_next_call_sound(either_pool):
    """The viewer stops a render by raising from a trace hook."""

    class Interrupt(Exception):
        pass

    def run_until(last_line):
        lines = 0

        def hook(frame, event, _):
            nonlocal lines
            if "fsnerf_plugin" not in frame.f_code.co_filename:
                return None
            lines += event == "line"
            if lines == last_line:
                raise Interrupt
            return hook

        previous = sys.gettrace()
        sys.settrace(hook)
        try:
            run_every_op()
        finally:
            sys.settrace(previous)
        return lines

    expected = fingerprint()
    total = run_until(-1)
    for last_line in range(1, total, total // 40):
        with pytest.raises(Interrupt):
            run_until(last_line)
    assert fingerprint() == expected


@pytest.mark.filterwarnings("ignore:.*multi-threaded, use of fork")
@pytest.mark.parametrize("count", [1, 2], ids=["as in a data loader", "with threads"])
def test_a_forked_child_runs_ops_after_its_parent_has(count, monkeypatch):
    fingerprint()  # starts the team that the child inherits without its threads
    # torch's own ops hang on that team, which is why data loaders go to one thread. Only our kernels get more.
    torch.set_num_threads(1)
    monkeypatch.setattr(torch, "get_num_threads", lambda: count)
    expected, context = fingerprint(), multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)
    child = context.Process(target=lambda: sender.send(fingerprint()))
    child.start()
    sender.close()
    try:
        assert receiver.poll(PATIENCE), "the child hangs"
        assert receiver.recv() == expected
    finally:
        child.kill()
        child.join()


def test_more_threads_than_levels_share_the_tables_gradient_and_change_no_bit():
    points, tables = torch.rand(2000, 3), torch.randn(2, 512, 4, requires_grad=True)
    gradients = []
    for count in (1, 7):
        torch.set_num_threads(count)
        gradients += torch.autograd.grad(
            cpu.hash_encode(points, tables, torch.tensor([5.0, 90.0])).square().sum(), tables
        )
    assert torch.equal(*gradients)


def test_without_openmp_no_kernel_starts_threads_of_its_own(monkeypatch):
    monkeypatch.setattr(threads, "_start_openmp_team", None)
    run_every_op()
    monkeypatch.setattr(threading.Thread, "start", lambda _: pytest.fail("a thread was started"))
    assert fingerprint() == fingerprint()


@pytest.mark.parametrize(("asked", "expected"), [({}, "2"), ({"OMP_NUM_THREADS": "8"}, "8")])
def test_a_cpu_quota_lowers_the_number_of_threads_unless_that_was_given(asked, expected):
    code = (
        "import torch, fsnerf_plugin.quota as quota; quota.cpu_quota = lambda: 2.5; torch.set_num_threads(8); "
        "import fsnerf_plugin.ops.cpu.threads; print(torch.get_num_threads())"
    )
    environment = {name: value for name, value in os.environ.items() if name != "OMP_NUM_THREADS"} | asked
    assert subprocess.check_output([sys.executable, "-c", code], env=environment, text=True).strip() == expected
