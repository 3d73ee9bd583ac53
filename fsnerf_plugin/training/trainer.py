"""nerfstudio's training loop, with steps that cannot do harm and runs that survive."""

import contextlib
import dataclasses
import shlex
import signal
from typing import Literal

import torch
from nerfstudio.engine.callbacks import TrainingCallback, TrainingCallbackLocation
from nerfstudio.engine.optimizers import Optimizers
from nerfstudio.engine.trainer import TRAIN_INTERATION_OUTPUT, Trainer
from nerfstudio.utils import profiler, writer
from nerfstudio.utils.decorators import check_main_thread
from nerfstudio.viewer.viewer import Viewer
from nerfstudio.viewer_legacy.server.viewer_state import ViewerLegacyState

from fsnerf_plugin.console import say, warn
from fsnerf_plugin.errors import FsnerfError, explaining_system_faults
from fsnerf_plugin.ns import stock_parsers
from fsnerf_plugin.ns.callers import is_in_ns_train
from fsnerf_plugin.ns.logs import print_any_name, set_up_writers, show_time_left
from fsnerf_plugin.runs import checkpoints
from fsnerf_plugin.runs.device import choose_device
from fsnerf_plugin.runs.migrations import RECORD
from fsnerf_plugin.runs.record import other_views, require_own_photos
from fsnerf_plugin.runs.scene import scene_of
from fsnerf_plugin.scene.schedule import Progress
from fsnerf_plugin.signals import StopRequest
from fsnerf_plugin.training.health import Fault, Health, all_finite, examine
from fsnerf_plugin.training.memory import explaining_lack_of_memory, release_freed_memory, reuse_freed_memory
from fsnerf_plugin.training.pipeline import FsnerfPipeline
from fsnerf_plugin.training.ranks import RankLostError, Ranks
from fsnerf_plugin.training.resuming import adopt_edits, adopt_flags, adopt_views, require_room, training_flags
from fsnerf_plugin.training.run_flags import RunFlags
from fsnerf_plugin.training.verdict import give_verdict

# After this many bad steps in a row, the model is not fit to replace a checkpoint.
_SUSPECT_STREAK = 10
_STEPS_BETWEEN_RELEASES = 100


class FsnerfTrainer(Trainer):
    config: RunFlags
    pipeline: FsnerfPipeline

    def __init__(self, config: RunFlags, local_rank: int = 0, world_size: int = 1) -> None:
        config.check()
        print_any_name()
        if config.mixed_precision:
            say("--mixed-precision is turned off: the renderers need float32, and the rest is too small to gain.")
            config.mixed_precision = False
        requested = config.machine.device_type
        # Only for the parent to read: the stored run keeps "auto", so that it opens on any machine.
        config.machine.device_type = choose_device(requested, config.pipeline.model._target.cuda_extension)
        super().__init__(config, local_rank, world_size)
        config.machine.device_type = requested
        if world_size > 1 and self.device != "cpu":
            torch.cuda.set_device(self.device)
        self.health, self.ranks = Health(), Ranks(world_size)
        self._resumed: checkpoints.Checkpoint | None = None
        self._fault: Fault | None = None
        self._stop = StopRequest(self._stop_after_this_step)
        self._mid_step = False
        self._saved_step = -1

    def setup(self, test_mode: Literal["test", "val", "inference"] = "val") -> None:
        reuse_freed_memory()
        kind, parser = self.config.pipeline.model._target, self.config.pipeline.datamanager.dataparser
        if (path := self.config.resumed_checkpoint()) is not None:
            self._resumed = checkpoints.read_checkpoint(path, kind.method_name)
            adopt_views(parser, self._resumed["pipeline"][RECORD], self.config.given_flags)
            adopt_flags(self.config, self._resumed["flags"])
            stock_parsers.leave_out_points(parser)
            self._start_step = self._resumed["step"] + 1
            if self._start_step >= (self.config.max_num_iterations or 0):
                raise FsnerfError(f"{path} has done {self._start_step} steps. Give a larger --max-num-iterations.")
        self._last_step = self._start_step - 1
        self.config.pipeline.quality = self.config.quality
        try:
            with (
                explaining_system_faults(self.base_dir),
                explaining_lack_of_memory("starting the run", kind.size_flags),
            ):
                self._build(test_mode)
        except KeyboardInterrupt:
            if not is_in_ns_train():
                raise
            # nerfstudio would print a traceback, and report success.
            say("interrupted before the first step")
            raise SystemExit(128 + signal.SIGINT) from None

    def _build(self, test_mode: str) -> None:
        """Do as nerfstudio's `setup` does, but with a log that cannot end the run."""
        config, ranks = self.config, {"world_size": self.world_size, "local_rank": self.local_rank}
        self.pipeline = config.pipeline.setup(device=self.device, test_mode=test_mode, **ranks)
        self.optimizers = self.setup_optimizers()
        self.callbacks: list[TrainingCallback] = []
        self._load_checkpoint()
        banner, watched = None, (config.viewer, self.base_dir / config.viewer.relative_log_filename)
        if self.local_rank == 0 and config.is_viewer_legacy_enabled():
            self.viewer_state = ViewerLegacyState(*watched, config.data, self.pipeline, self, self.train_lock)
            banner = [f"Legacy viewer at: {self.viewer_state.viewer_url}"]
        elif self.local_rank == 0 and config.is_viewer_enabled():
            shared = config.viewer.make_share_url
            self.viewer_state = Viewer(*watched, config.data, self.pipeline, self, self.train_lock, shared)
            banner = self.viewer_state.viewer_info
        logs = self.base_dir / config.logging.relative_log_dir
        set_up_writers(config, logs, banner)
        writer.put_config(name="config", config_dict=dataclasses.asdict(config), step=0)
        profiler.setup_profiler(config.logging, logs)

    def setup_optimizers(self) -> Optimizers:
        """Build the optimisers, first giving the model the parameters that they and the viewer take hold of."""
        pipeline, config = self.pipeline, self.config
        if self._resumed is None:
            pipeline.start()
        elif difference := other_views(pipeline.datamanager.train_dataset, self._resumed["pipeline"][RECORD]):
            raise FsnerfError(
                f"{config.resumed_checkpoint()} was trained on {difference}. Resume with the same --data and "
                "dataparser flags as that run had, or leave out --load-dir and --load-checkpoint to start a new one."
            )
        else:
            require_own_photos(pipeline.datamanager.train_dataset, self._resumed["pipeline"][RECORD])
            require_room(config, self._resumed)
            pipeline.load_pipeline(self._resumed["pipeline"], self._resumed["step"])
        self.total_steps = config.max_num_iterations = config.max_num_iterations or pipeline.default_steps()
        pipeline.model.begin_step(Progress(max(self._last_step, 0), self.total_steps))
        self.ranks.broadcast_model(pipeline.model)
        self.step_costs = pipeline.step_costs(self.total_steps)
        adopt_views(config.pipeline.datamanager.dataparser, pipeline.record())
        check_main_thread(type(config).store)(config)
        if (checkpoint := config.resumed_checkpoint()) is not None:
            check_main_thread(adopt_edits)(config, checkpoint)
        where = f"the CPU (threads: {torch.get_num_threads()})" if self.device == "cpu" else self.device
        say(f"training on {where}, from step {self._start_step:,} to {self.total_steps:,}")
        groups = {name: parts | {"scheduler": None} for name, parts in config.optimizers.items()}
        return Optimizers(groups, pipeline.get_param_groups())

    def _load_checkpoint(self) -> None:
        if self._resumed is not None:
            for name, optimizer in self.optimizers.optimizers.items():
                # The moments only: rates and the like come from this run's flags.
                moments = self._resumed["optimizers"][name]["state"]
                optimizer.load_state_dict(optimizer.state_dict() | {"state": moments})
            self._resumed = None

    def train_iteration(self, step: int) -> TRAIN_INTERATION_OUTPUT:
        model, progress = self.pipeline.model, Progress(step, self.total_steps)
        self._mid_step = True
        self._seed(step, self.ranks.own)
        model.begin_step(progress)
        self.optimizers.zero_grad_all()
        outputs, losses, metrics = self.pipeline.get_train_loss_dict(step)
        loss = torch.stack(list(losses.values())).sum()
        loss.backward()
        # All ranks step, skip or stop together.
        flags = *examine(loss, model.parameters(), model.amount_seen(outputs)), bool(self._stop.signal)
        broken, saw_something, interrupted = self.ranks.any_rank(*flags)
        self._fault = "not finite" if broken else None if saw_something else "empty"
        if interrupted:
            self._stop.signal = self._stop.signal or signal.SIGINT
        model.learn_exposure(outputs, outputs["batch"])
        # Even with gradients of zero, Adam's momentum would move the parameters.
        if self._fault is None:
            self.ranks.sum_gradients(model.parameters())
            for name, optimizer in self.optimizers.optimizers.items():
                flags, group = self.config.optimizers[name]["optimizer"], optimizer.param_groups[0]
                group["lr"] = flags.lr_at(progress.fraction) * model.learning_rate_unit(name)
                group["weight_decay"] = flags.weight_decay * model.weight_decay_factor()
                if not flags.lazy or flags.max_norm is not None:
                    # torch's Adam and its clipping take no sparse gradient.
                    for parameter in group["params"]:
                        parameter.grad = None if parameter.grad is None else parameter.grad.to_dense()
            self.optimizers.optimizer_step_all()
        if self.ranks.several:
            self._seed(step, -1)  # densification draws random numbers, and must draw the same on all ranks
        model.end_step(outputs, self.optimizers, applied=self._fault is None)
        self._last_step, self._mid_step = step, False
        if (step + 1) % _STEPS_BETWEEN_RELEASES == 0:
            release_freed_memory()
        self.health.note(step, self._fault)
        if self.health.streak >= min(self.config.max_bad_steps, max(self.total_steps, _SUSPECT_STREAK)):
            raise self._stalled()
        if step + 1 >= self.total_steps or interrupted:
            self.stop_training = True
        metrics["skipped_steps"] = sum(self.health.skipped.values())
        return loss.detach(), {name: value.detach() for name, value in losses.items()}, metrics

    def _seed(self, step: int, rank: int) -> None:
        """Seed a step, so that its randomness depends on nothing before it: neither a viewer nor an interruption."""
        seed = hash((self.config.machine.seed, rank, step)) % 2**32
        torch.default_generator.manual_seed(seed)
        if self.device != "cpu":
            torch.cuda.manual_seed(seed)

    def _stalled(self) -> FsnerfError:
        cause = self.pipeline.model.empty_step_advice
        if self._fault != "empty":
            cause = "the loss or its gradient is not finite. Lower the learning rates, --optimizers.*.optimizer.lr"
        skipped = f"{self.health.streak} steps in a row, up to step {self._last_step}, were skipped"
        return FsnerfError(f"{skipped}: {cause}.{self._what_is_kept()}")

    def _what_is_kept(self) -> str:
        if not (steps := checkpoints.saved_steps(self.checkpoint_dir)):
            return ""
        return f" The last good checkpoint is {checkpoints.checkpoint_path(self.checkpoint_dir, steps[-1])}."

    def _fit_to_save(self) -> bool:
        return self.health.streak < _SUSPECT_STREAK and all_finite(self.pipeline.model.parameters())

    @check_main_thread
    def save_checkpoint(self, step: int) -> None:
        """Save the last step that was done, whichever step the loop has come to."""
        if self._last_step < 0 or not self._fit_to_save():
            return
        checkpoint = {
            "step": self._last_step,
            "flags": training_flags(self.config),
            "pipeline": self.pipeline.state_dict(),
            "optimizers": {name: optimizer.state_dict() for name, optimizer in self.optimizers.optimizers.items()},
        }
        path = checkpoints.checkpoint_path(self.checkpoint_dir, self._last_step)
        checkpoints.write_checkpoint(path, checkpoint, self.base_dir)
        self._saved_step = self._last_step
        if self.config.save_only_latest_checkpoint:
            for older in set(checkpoints.saved_steps(self.checkpoint_dir)) - {self._last_step}:
                checkpoints.checkpoint_path(self.checkpoint_dir, older).unlink()

    def train(self) -> None:
        self._stop.listen()
        try:
            short_of_memory = explaining_lack_of_memory("training", self.pipeline.model.size_flags, self._what_is_kept)
            with explaining_system_faults(self.base_dir), short_of_memory:
                super().train()
            self.ranks.barrier()
        except RankLostError:
            self.save_checkpoint(self._last_step)
            raise
        except (OSError, SystemExit) as ending:
            # Once the terminal or a pipe is closed, the next line that is printed ends the loop.
            if not (isinstance(ending, FsnerfError) or self._mid_step or self._saved_step == self._last_step):
                self.save_checkpoint(self._last_step)
            raise
        finally:
            self._stop.release()
            self.pipeline.viewer_hooks.stop_drawing()

    @check_main_thread
    def _update_viewer_state(self, step: int) -> None:
        """Update the viewer and the time left, which the loop has just worked out as if all steps took equally long."""
        show_time_left(self.step_costs, step, self._start_step)
        super()._update_viewer_state(step)
        self.pipeline.viewer_hooks.let_frames_through()

    def _stop_after_this_step(self) -> None:
        if self.ranks.several:
            self.training_state = "training"  # the others hear of it in a step
        else:
            self.stop_training = True

    def _after_train(self) -> None:
        if not self._fit_to_save():
            raise self._stalled()
        if self._stop.signal:
            self.save_checkpoint(self._last_step)
            if self._last_step >= 0 and self.ranks.own == 0:
                resume = f"--load-dir {shlex.quote(str(self.checkpoint_dir))}"
                say(f"saved step {self._last_step:,}. To carry on, add {resume} after the method's name.")
            self.ranks.barrier()
            raise SystemExit(128 + self._stop.signal)
        if any(self.health.skipped.values()):
            warn("steps skipped: " + ", ".join(f"{count} {fault}" for fault, count in self.health.skipped.items()))
        # nerfstudio calls it once the last checkpoint is safe, and before the viewer waits for Ctrl-C.
        self.callbacks.append(TrainingCallback([TrainingCallbackLocation.AFTER_TRAIN], self._give_verdict))
        super()._after_train()

    def _give_verdict(self, step: int) -> None:
        if self.ranks.own == 0:
            self.optimizers.zero_grad_all()
            release_freed_memory()
            state, flags = self.pipeline.state_dict(), training_flags(self.config)
            scene = scene_of(str(self.config.experiment_name), state, flags, self.device)
            give_verdict(scene, self.pipeline.datamanager, self.base_dir)

    def _train_complete_viewer(self) -> None:
        """Keep the viewer open until Ctrl-C, which is the usual way out and no cause for a traceback."""
        self._stop.release()
        if not self._stop.signal:
            with contextlib.suppress(KeyboardInterrupt):
                super()._train_complete_viewer()
