import json
import os
import subprocess
import sys

import pytest

from fsnerf_plugin.ops.cpu import threads, waiting

# The load is made up, since other tests run beside this one.
UNDER_LOADS = """
import json, queue, resource, time, psutil, torch
from fsnerf_plugin.ops.cpu import threads, waiting

loads = queue.Queue()
def spare_cores():
    while True:
        yield loads.get()
        loads.task_done()

def sleeps():
    values, before = torch.zeros(100_000), resource.getrusage(resource.RUSAGE_SELF).ru_nvcsw
    for _ in range(300):
        values += 1
        sum(range(10_000))
    return resource.getrusage(resource.RUSAGE_SELF).ru_nvcsw - before

def threads_with(spare, at_most=10**6):
    loads.put(spare)
    loads.join()
    deadline = time.monotonic() + 20
    while psutil.Process().num_threads() > at_most and time.monotonic() < deadline:
        time.sleep(0.01)
    return psutil.Process().num_threads()

waiting.spare_cores = spare_cores
torch.set_num_threads(2)
threads.run_parallel(lambda part, parts: None, 2)
found = {"first sleeps": sleeps(), "crowded": threads_with(1.0)}
found["spare"] = threads_with(1.9, found["crowded"] - psutil.cpu_count() - 1)
found["crowded again"], found["still crowded"] = threads_with(1.5), threads_with(0.0)
print(json.dumps(found | {"last sleeps": sleeps()}))
"""


@pytest.mark.skipif(threads._start_openmp_team is None, reason="torch has no GNU OpenMP here")
def test_workers_sleep_at_first_and_in_a_crowd_and_the_team_that_makes_them_goes_when_cores_are_spare():
    environment = {name: value for name, value in os.environ.items() if "OMP_" not in name}
    found = json.loads(subprocess.check_output([sys.executable, "-c", UNDER_LOADS], env=environment))
    assert min(found["first sleeps"], found["last sleeps"]) > 150
    assert found["spare"] + os.cpu_count() + 1 == found["crowded"] == found["crowded again"] == found["still crowded"]


def test_spare_cores_are_those_of_ours_that_other_processes_do_not_use(monkeypatch):
    class Times:
        def __init__(self, load):
            self.user, self.nice, self.system = (share * load * now[0] for share in (0.5, 0.25, 0.25))

    def sleep(seconds):
        now[0] += seconds

    now = [100.0]
    clock = {"sleep": sleep, "monotonic": lambda: now[0], "process_time": lambda: 1.25 * now[0]}
    monkeypatch.setattr(waiting, "time", type("Clock", (), clock))
    monkeypatch.setattr(waiting, "_our_cores", lambda: [0, 2])
    monkeypatch.setattr(waiting.psutil, "cpu_times", lambda percpu: [Times(1.0), Times(1.0), Times(0.75)])
    spells = waiting.spare_cores()
    assert [next(spells), next(spells)] == pytest.approx([1.5, 1.5])
