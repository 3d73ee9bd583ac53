"""Small runs, through the same flags and the same `main` as ns-train."""

import copy
import json

import torch
import tyro
from nerfstudio.scripts import eval as ns_eval_script
from nerfstudio.scripts import train as ns_train_script
from nerfstudio.utils import writer
from nerfstudio.utils.eval_utils import eval_setup

from fsnerf_plugin import methods

METHODS = {"fsnerf": methods.fsnerf, "fsnerf-splat": methods.fsnerf_splat}
SMALL = {
    "fsnerf": "--pipeline.model.grid-resolution 48 --pipeline.model.log2-table-size 12 "
    "--pipeline.model.samples-per-batch 6000 --pipeline.model.step-size 0.03",
    "fsnerf-splat": "--pipeline.model.max-gaussians 4000",
}
QUIET = "--vis tensorboard --logging.local-writer.enable False --logging.profiler none --timestamp now"


def train_arguments(method, data, output, *flags):
    """On four views, unless the flags name a dataparser."""
    flags = [str(flag) for flag in flags]
    views = [] if any(flag.endswith("-data") for flag in flags) else ["fsnerf-data", "--num-views", "4"]
    return ["--data", str(data), "--output-dir", str(output), *QUIET.split(), *SMALL[method].split(), *flags, *views]


def parse(method, data, output, *flags):
    # nerfstudio keeps its writers in globals, which would carry one run's into the next.
    writer.EVENT_WRITERS.clear()
    writer.EVENT_STORAGE.clear()
    default = copy.deepcopy(METHODS[method].config)
    kind = tyro.conf.SuppressFixed[tyro.conf.FlagConversionOff[type(default)]]
    return tyro.cli(kind, default=default, args=train_arguments(method, data, output, *flags))


def ns_train(method, data, output, *flags):
    config = parse(method, data, output, *flags)
    ns_train_script.main(config)
    return config.get_base_dir()


def set_up(method, data, output, *flags):
    config = parse(method, data, output, *flags)
    config.pipeline.datamanager.data = config.data
    torch.manual_seed(config.machine.seed)
    trainer = config.setup()
    trainer.setup()
    trainer.pipeline.train()
    return trainer


def run_steps(trainer, first, end):
    return [trainer.train_iteration(step) for step in range(first, end)]


def ns_eval(run, output, renders=None):
    ns_eval_script.ComputePSNR(run / "config.yml", output / "results.json", renders).main()

    def refuse(constant):
        raise AssertionError(f"{constant} is not JSON")

    return json.loads((output / "results.json").read_text(), parse_constant=refuse)["results"]


def open_run(run):
    return eval_setup(run / "config.yml")[1]


def held_out_psnr(pipeline):
    return pipeline.get_average_eval_image_metrics()["psnr"]


def checkpoints_of(run):
    return sorted((run / "nerfstudio_models").iterdir())


def load_checkpoint(run):
    return torch.load(checkpoints_of(run)[-1], weights_only=True)


def model_state(run):
    return {name: value for name, value in load_checkpoint(run)["pipeline"].items() if name.startswith("_model.")}


def differing(first, second):
    assert first.keys() == second.keys()
    return [name for name in first if not torch.equal(first[name], second[name])]


def snapshot(module):
    return copy.deepcopy(module.state_dict())
