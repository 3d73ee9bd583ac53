"""One of two ranks that train the NeRF together. Arguments: rank, capture, folder."""

import sys
from pathlib import Path

import torch

from tests.runs import parse

STEPS, BLIND_STEPS = 52, {1: range(5, 9), 0: range(8, 12)}


def main(rank, capture, folder):
    torch.set_num_threads(1)
    torch.distributed.init_process_group("gloo", f"file://{folder}/meeting", rank=rank, world_size=2)
    config = parse("fsnerf", capture, folder, "--max-num-iterations", STEPS, "--machine.num-devices", 2)
    config.pipeline.datamanager.data = capture
    torch.manual_seed(rank)
    trainer = config.setup(local_rank=rank, world_size=2)
    trainer.setup()
    model, samples = trainer.pipeline.model, []
    initial, with_priors = model.field.tables.detach().clone(), model.with_priors

    def blinded(bundle, batch):
        bundle, batch = with_priors(bundle, batch)
        bundle.origins = bundle.origins + 1e6 * (model.progress.step in BLIND_STEPS[rank])
        return bundle, batch

    model.with_priors = blinded
    for step in range(STEPS):
        samples.append(trainer.train_iteration(step)[2]["samples_per_batch"])
    trainer.save_checkpoint(STEPS - 1)
    shared = {name: value.detach() for name, value in model.named_parameters()} | {"grid": model.grid.occupied}
    report = {"shared": shared, "samples": samples, "skipped": trainer.health.skipped, "initial": initial}
    torch.save(report, folder / f"rank-{rank}.pt")
    torch.distributed.destroy_process_group()


if __name__ == "__main__":
    main(int(sys.argv[1]), Path(sys.argv[2]), Path(sys.argv[3]))
