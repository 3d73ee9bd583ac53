"""The `fsnerf` command. Each subcommand imports what is slow only when it runs, so that --help is quick."""

import warnings
from collections.abc import Callable, Sequence

import tyro

from fsnerf_plugin.cli.demo import Demo
from fsnerf_plugin.cli.doctor import Doctor
from fsnerf_plugin.cli.export import Export
from fsnerf_plugin.cli.make import Make
from fsnerf_plugin.cli.prepare import Prepare
from fsnerf_plugin.cli.view import View
from fsnerf_plugin.console import say
from fsnerf_plugin.errors import ApiError, FsnerfError, explaining_system_faults
from fsnerf_plugin.signals import Interrupted


def main(argv: Sequence[str] | None = None) -> None:
    commands: dict[str, Callable] = {
        kind.__name__.lower(): kind for kind in (Make, Prepare, View, Export, Demo, Doctor)
    }
    description = "Turn a handful of photos into a 3D scene. Start with: fsnerf make PHOTOS OUT"
    command = tyro.extras.subcommand_cli_from_dict(commands, prog="fsnerf", description=description, args=argv)
    with warnings.catch_warnings(), explaining_system_faults():
        # They are about nerfstudio's use of torch, which a user can do nothing about.
        warnings.simplefilter("ignore", FutureWarning)
        warnings.filterwarnings("ignore", "Using a non-tuple sequence")
        try:
            command.main()
        except ApiError as error:
            raise FsnerfError(str(error)) from error
        except KeyboardInterrupt:
            say("interrupted")
            raise SystemExit(130) from None
        except Interrupted:
            say("interrupted")
            raise


if __name__ == "__main__":
    main()
