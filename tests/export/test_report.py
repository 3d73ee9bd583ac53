import shutil
from dataclasses import replace
from html.parser import HTMLParser

import numpy as np
import torch

from fsnerf_plugin.export.next_photos import suggest_photos
from fsnerf_plugin.export.report import GroundPlan, write_report
from fsnerf_plugin.export.viewpoints import Tour, Viewpoint
from fsnerf_plugin.scene.cameras import to_pose
from fsnerf_plugin.scene.drawable import Render

HOSTILE = '<b>"x&<!--'


class Parsed(HTMLParser):
    def __init__(self, page):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(page)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, text):
        self.texts.append(text)


def looking(degrees):
    return Viewpoint(f"{degrees}", (0, 0, 0), 3, np.radians(degrees), 0, 0, 8, 8, 4, 4, 8, 8)


def test_the_report_shows_every_camera_and_names_stay_text(splat_run, tmp_path, monkeypatch):
    dataset = splat_run.photos.eval_dataset
    names = [shutil.copy(path, tmp_path / f"{HOSTILE}{path.name}") for path in dataset.image_filenames]
    monkeypatch.setattr(dataset._dataparser_outputs, "image_filenames", names)
    monkeypatch.setattr(splat_run, "scene", replace(splat_run.scene, name=HOSTILE))
    write_report(splat_run, tmp_path / "report.html", [f"{HOSTILE} was not placed"])
    page = Parsed((tmp_path / "report.html").read_text())
    assert {HOSTILE, f"{HOSTILE} was not placed", f"{HOSTILE}000.png"} <= set(page.texts)
    assert "b" not in dict(page.tags)
    assert sum(attributes.get("class") == "camera" for _, attributes in page.tags) == 4
    assert sum(attributes.get("alt") == "Render" for _, attributes in page.tags) == 2
    assert all(attributes["src"].startswith("data:") for _, attributes in page.tags if "src" in attributes)


def test_the_plan_has_x_to_the_right_and_y_at_the_top():
    plan = GroundPlan(np.zeros(2), 12)
    assert plan.mark(looking(0)) == {"x": 200, "y": 300, "degrees": 0}
    assert plan.mark(looking(90)) == {"x": 100, "y": 200, "degrees": 90}


class ThinOnOneSide:
    """A scene whose surface is well seen from everywhere but one side of x = 0."""

    cameras = range(3)

    def __init__(self, side):
        self.side, self.coverage = side, self

    def render(self, camera):
        return Render(*torch.ones(3, 8, 8, 1))

    def in_view(self, camera, z, accumulation):
        return torch.full((8, 8, 1), float(self.side * to_pose(camera.viewmat)[0, 3] <= 1))


def test_the_next_photo_is_a_step_towards_what_few_photos_saw():
    """The photos look along +y, so +x is on the photographer's right."""
    tour = Tour([looking(-10), looking(0), looking(10)], 1, "one side")
    for side, photo, direction in [(1, "-10", "to the right"), (-1, "10", "to the left")]:
        best = suggest_photos(ThinOnOneSide(side), tour)[0]
        assert (best.viewpoint.name, best.direction) == (photo, direction)
        assert side * best.viewpoint.position[0] > 1
