"""What the manual names must exist. Its Python examples are run by test_api.py."""

import re
from functools import reduce
from pathlib import Path

import pytest
from nerfstudio.configs.method_configs import all_methods

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]


def anchors(page):
    headings = re.findall(r"^#+ (.+)$", page.read_text(encoding="utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / path if path else page
        assert target.exists() and (not anchor or anchor in anchors(target)), (path, anchor)


def test_the_table_of_other_methods_flags_names_real_ones_on_both_sides():
    page = (ROOT / "docs" / "runs.md").read_text(encoding="utf-8")
    rows = re.findall(r"^\| `(splatfacto|instant-ngp)` \| `(\S+)` \| `(\S+)` \|", page, re.MULTILINE)
    assert len(rows) > 10
    for method, theirs, ours in rows:
        for name, flag in ((method, theirs), ("fsnerf" if method == "instant-ngp" else "fsnerf-splat", ours)):
            *owners, field = flag.replace("-", "_").split(".")
            assert hasattr(reduce(getattr, owners, all_methods[name].pipeline), field), (name, flag)
