"""What we read from nerfstudio's and tyro's frames and globals. These fail if either stops keeping it there."""

import copy
from dataclasses import dataclass

import numpy as np
import pytest
import tyro
from nerfstudio.scripts import eval as ns_eval_script
from nerfstudio.scripts import train as ns_train_script
from nerfstudio.utils import writer
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from fsnerf_plugin.ns import callers
from fsnerf_plugin.ns.logs import show_time_left
from tests.runs import METHODS, ns_train, parse


def test_the_command_and_its_config_file_are_found(trained, tmp_path, monkeypatch):
    run, seen = trained("fsnerf"), []

    def look(self):
        seen.extend([callers.running_command(), callers.config_being_opened(), callers.is_in_ns_train()])
        raise StopIteration

    command = ns_eval_script.ComputePSNR(run / "config.yml", tmp_path / "results.json")
    monkeypatch.setattr(type(METHODS["fsnerf"].config), "get_checkpoint_dir", look)
    with pytest.raises(StopIteration):
        command.main()
    assert seen == [command, run / "config.yml", False]
    assert (callers.running_command(), callers.config_being_opened()) == (None, None)


def test_ns_trains_loop_is_found():
    config, seen = copy.deepcopy(METHODS["fsnerf"].config), []
    config.setup = lambda **_: seen.append(callers.is_in_ns_train()) or pytest.fail("far enough")
    with pytest.raises(pytest.fail.Exception):
        ns_train_script.train_loop(0, 1, config)
    assert seen == [True]


def test_flags_are_found_while_tyro_parses_them_however_they_are_given(monkeypatch, tmp_path):
    @dataclass
    class Flags:
        one_flag: int = 1

        def __post_init__(self):
            self.given = callers.flags_being_parsed()

    monkeypatch.setattr("sys.argv", ["program", "--one_flag=1"])
    assert tyro.cli(Flags).given == tyro.cli(Flags, args=["--one-flag", "1"]).given == {"one_flag"}
    assert tyro.cli(Flags, args=[]).given == Flags().given == set()
    assert {"machine.seed", "num_views"} <= parse("fsnerf", tmp_path, tmp_path, "--machine.seed", "42").given_flags


def test_the_time_left_that_is_shown_allows_for_costlier_steps(start):
    start("fsnerf")
    writer.put_time(writer.EventName.ITER_TRAIN_TIME, 2.0, step=0, avg_over_steps=True, update_eta=True)
    show_time_left(np.array([1.0, 10, 20]), 0, 0)
    assert writer.GLOBAL_BUFFER["events"][writer.EventName.ETA.value] == writer._format_time(60.0)
    assert [event["event"] for event in writer.EVENT_STORAGE if event["name"] == writer.EventName.ETA.value] == [60]


def test_tensorboard_reads_our_log(capture, tmp_path):
    run = ns_train("fsnerf-splat", capture, tmp_path, "--max-num-iterations", "12", "--steps-per-eval-image", "10")
    log = EventAccumulator(str(run)).Reload()
    assert [event.step for event in log.Scalars("Train Loss")] == [0, 10]
    assert log.Images("Eval Images/img")[0].width == 128 and log.Tags()["tensors"] == ["config/text_summary"]
