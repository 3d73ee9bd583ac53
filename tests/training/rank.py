"""One of two ranks that train together, in four short runs. Arguments: rank, capture, folder."""

import os
import signal
import sys
from pathlib import Path

import torch

from fsnerf_plugin.errors import FsnerfError
from tests.runs import parse, snapshot

STEPS, BLIND_STEPS = 52, {1: range(5, 9), 0: range(8, 12)}
LAST_STEP = 3


def trainer_for(method, rank, capture, folder, steps=STEPS):
    config = parse(method, capture, folder, "--max-num-iterations", steps, "--machine.num-devices", 2)
    config.pipeline.datamanager.data = capture
    torch.manual_seed(rank)
    trainer = config.setup(local_rank=rank, world_size=2)
    trainer.setup()
    return trainer


def with_blind_steps(method, rank, capture, folder):
    trainer = trainer_for(method, rank, capture, folder / "blind", 2 * STEPS)
    model, seen, photos = trainer.pipeline.model, [], []
    initial, with_priors, amount_seen = snapshot(model), model.with_priors, model.amount_seen

    def blinded(inputs, batch):
        inputs, batch = with_priors(inputs, batch)
        photos.append(batch.get("image_idx"))
        if model.progress.step in BLIND_STEPS[rank] and method == "fsnerf":
            inputs.origins = inputs.origins + 1e6
        elif model.progress.step in BLIND_STEPS[rank]:
            inputs.camera_to_worlds = inputs.camera_to_worlds.clone()
            inputs.camera_to_worlds[0, :, 3] -= 1e3 * inputs.camera_to_worlds[0, :, 2]
        return inputs, batch

    model.with_priors = blinded
    model.amount_seen = lambda outputs: seen.append(float(amount_seen(outputs))) or seen[-1]
    for step in range(STEPS):
        trainer.train_iteration(step)
    trainer.save_checkpoint(STEPS - 1)
    # The rest is each rank's own: its batch size, and what it has gathered since the last grid update or refinement.
    shared = {
        name: value
        for name, value in snapshot(model).items()
        if not name.startswith(("rays_per_batch", "grid.evidence", "error_map.sums", "densifier"))
    }
    return {"shared": shared, "initial": initial, "seen": seen, "photos": photos, "skipped": trainer.health.skipped}


def until(event, rank, capture, folder):
    """The event befalls the second rank alone, in mid-step. The result is how this rank's run ended."""
    trainer = trainer_for("fsnerf-splat", rank, capture, folder / event.__name__)
    model, with_priors = trainer.pipeline.model, trainer.pipeline.model.with_priors

    def eventful(*batch):
        if rank == 1 and model.progress.step == LAST_STEP:
            event()
        return with_priors(*batch)

    model.with_priors = eventful
    try:
        trainer.train()
    except (SystemExit, FsnerfError) as end:
        return end.code


def ctrl_c():
    """From the terminal, and then from nerfstudio's launcher."""
    signal.raise_signal(signal.SIGINT)
    signal.raise_signal(signal.SIGTERM)


def death():
    os._exit(9)


def main(rank, capture, folder):
    torch.set_num_threads(1)
    torch.distributed.init_process_group("gloo", f"file://{folder}/meeting", rank=rank, world_size=2)
    report = {method: with_blind_steps(method, rank, capture, folder) for method in ("fsnerf", "fsnerf-splat")}
    for event in (ctrl_c, death):
        report[event.__name__] = until(event, rank, capture, folder)
        torch.save(report, folder / f"rank-{rank}.pt")


if __name__ == "__main__":
    main(int(sys.argv[1]), Path(sys.argv[2]), Path(sys.argv[3]))
