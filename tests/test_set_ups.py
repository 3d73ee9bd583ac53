"""What differs between people's machines."""

import re
from pathlib import Path

import pytest
from packaging.requirements import Requirement

import fsnerf_plugin

PYPROJECT = (Path(__file__).parents[1] / "pyproject.toml").read_text()


def listed(name):
    block = re.search(rf"^{name} = \[\n(.*?)^\]", PYPROJECT, re.DOTALL | re.MULTILINE)[1]
    return [Requirement(text) for text in re.findall(r'^ +"(.*)",$', block, re.MULTILINE)]


def test_every_dependency_has_a_lower_bound():
    needed = listed("dependencies") + listed("photos")
    assert (
        len(needed) > 20
        and [one.name for one in needed if not {"==", ">="} & {s.operator for s in one.specifier}] == []
    )


def test_pip_cannot_choose_a_torch_under_which_nerfstudio_does_not_import():
    (torch,) = (one for one in listed("dependencies") if one.name == "torch")
    assert "2.15.0" in torch.specifier and "2.16.0" not in torch.specifier


@pytest.mark.parametrize(
    ("system", "machine", "release", "has_wheels"),
    [
        ("linux", "x86_64", "6.1.0-21.amd64", True),
        ("linux", "aarch64", "6.1.0", False),
        ("win32", "AMD64", "11", True),
        ("darwin", "x86_64", "24.1.0", False),
        ("darwin", "arm64", "22.6.0", False),
        ("darwin", "arm64", "23.0.0", True),
        ("darwin", "arm64", "25.2.0", True),
    ],
)
def test_the_photos_extra_asks_for_pycolmap_only_where_it_has_wheels(system, machine, release, has_wheels):
    where = {"sys_platform": system, "platform_machine": machine, "platform_release": release}
    assert any(one.name == "pycolmap" and one.marker.evaluate(where) for one in listed("photos")) == has_wheels


def test_no_shader_has_a_flat_varying():
    shaders = list((Path(fsnerf_plugin.__file__).parent / "export" / "viewer").glob("splat.*"))
    assert len(shaders) == 2 and not any(re.search(r"\bflat\b", path.read_text()) for path in shaders)


@pytest.mark.parametrize(
    ("groups", "files", "cores"),
    [
        ("0::/", {"cpu.max": "150000 100000"}, 1.5),
        ("0::/jobs/mine", {"jobs/mine/cpu.max": "max 100000", "jobs/cpu.max": "400000 100000"}, 4),
        ("3:cpu,cpuacct:/docker/abc", {"cpu/cpu.cfs_quota_us": "50000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 0.5),
        ("3:cpu,cpuacct:/", {"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, float("inf")),
    ],
)
def test_a_cpu_quota_is_read_from_either_version_of_control_groups(tmp_path, groups, files, cores):
    from fsnerf_plugin.quota import cpu_quota

    for name, text in {
        "proc/self/cgroup": groups,
        **{f"sys/fs/cgroup/{name}": text for name, text in files.items()},
    }.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert cpu_quota(tmp_path) == cores
