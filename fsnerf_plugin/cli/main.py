"""The `fsnerf` command. Each subcommand imports what is slow only when it runs, so that --help is quick."""

from collections.abc import Callable, Sequence

import tyro

from fsnerf_plugin.cli.demo import Demo
from fsnerf_plugin.cli.doctor import Doctor
from fsnerf_plugin.cli.prepare import Prepare


def main(argv: Sequence[str] | None = None) -> None:
    commands: dict[str, Callable] = {"demo": Demo, "doctor": Doctor, "prepare": Prepare}
    description = "Turn a handful of photos into a 3D scene. Train with ns-train fsnerf or ns-train fsnerf-splat."
    tyro.extras.subcommand_cli_from_dict(commands, prog="fsnerf", description=description, args=argv).main()


if __name__ == "__main__":
    main()
