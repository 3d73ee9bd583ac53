import os
import socket
import subprocess
import sys

import torch

from tests.runs import differing, ns_eval


def test_two_ranks_stay_identical_also_when_only_one_has_samples(capture, tmp_path, pytestconfig):
    loopback = next(name for _, name in socket.if_nameindex() if name.startswith("lo"))
    options = {"cwd": pytestconfig.rootpath, "env": os.environ | {"GLOO_SOCKET_IFNAME": loopback}}
    launch = [sys.executable, "-m", "tests.training.rank"]
    ranks = [subprocess.Popen([*launch, str(rank), capture, tmp_path], **options) for rank in (0, 1)]
    try:
        assert [rank.wait(timeout=300) for rank in ranks] == [0, 0]
    finally:
        for rank in ranks:
            rank.kill()
    first, second = (torch.load(tmp_path / f"rank-{rank}.pt") for rank in (0, 1))
    assert first["samples"][6] > 0 == second["samples"][6]
    assert first["samples"][20] != second["samples"][20]
    assert first["skipped"] == second["skipped"] == {"empty": 1, "not finite": 0}
    assert not differing(first["shared"], second["shared"])
    assert not torch.equal(first["shared"]["field.tables"], first["initial"])
    assert ns_eval(tmp_path / "still-life" / "fsnerf" / "now", tmp_path)["psnr"] > 15
