import re
import shutil
from dataclasses import replace
from html.parser import HTMLParser
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from fsnerf_plugin.export import report
from fsnerf_plugin.export.files import export
from fsnerf_plugin.export.next_photos import suggest_photos
from fsnerf_plugin.export.options import ExportOptions
from fsnerf_plugin.export.photo_words import label_of, noun_for
from fsnerf_plugin.export.plan import GroundPlan
from fsnerf_plugin.export.report import write_report
from fsnerf_plugin.export.verdict import Match, in_a_sentence, judge_sides
from fsnerf_plugin.export.viewpoints import Tour, Viewpoint, tour_of
from fsnerf_plugin.prepare.frames import frame_name
from fsnerf_plugin.runs.comparison import compare
from fsnerf_plugin.scene.cameras import to_pose
from fsnerf_plugin.scene.drawable import Render
from tests.export.staged import ball, cameras_on_ring, patch, scene_of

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
    monkeypatch.setattr(splat_run, "scene_with", lambda edits: replace(splat_run.as_trained, name=HOSTILE))
    write_report(splat_run, tmp_path / "report.html", [f"{HOSTILE} was not placed"])
    page = Parsed((tmp_path / "report.html").read_text())
    assert {HOSTILE, f"{HOSTILE} was not placed", f"{HOSTILE}000.png"} <= set(page.texts)
    assert "b" not in dict(page.tags)
    assert sum(attributes.get("class") == "camera" for _, attributes in page.tags) == 4
    assert sum(attributes.get("alt") == "Render" for _, attributes in page.tags) == 2
    assert all(attributes["src"].startswith("data:") for _, attributes in page.tags if "src" in attributes)


def test_it_opens_with_a_verdict_and_links_only_to_its_own_page(splat_run, tmp_path):
    def links():
        write_report(splat_run, tmp_path / "report.html")
        return re.findall('id="open" href="([^"]*)"', (tmp_path / "report.html").read_text())

    export(splat_run, tmp_path / "index.html", ExportOptions(title="another scene"))
    assert links() == []
    export(splat_run, tmp_path / "a #1.html")
    assert links() == ["a%20%231.html"]
    texts = [
        text for text in Parsed((tmp_path / "report.html").read_text().partition("</h1>")[2]).texts if text.strip()
    ]
    assert re.fullmatch("It looks (good|fair|poor) .*", texts[0])


@pytest.mark.parametrize("held_out", [True, False])
def test_the_pairs_are_the_worst_of_all_photos(splat_run, tmp_path, monkeypatch, held_out):
    dataset = splat_run.photos.eval_dataset if held_out else splat_run.photos.train_dataset
    scores = [compare(splat_run.scene, dataset, index, held_out).score for index in range(len(dataset))]
    monkeypatch.setattr(splat_run.photos, "scored_photos", lambda: (dataset, held_out))
    monkeypatch.setattr(report, "_MOST_PAIRS", len(dataset) - 1)
    write_report(splat_run, tmp_path / "report.html")
    shown = re.findall("<bdi>([^<]*)</bdi>: PSNR", (tmp_path / "report.html").read_text())
    assert shown == [score.name for score in sorted(scores, key=lambda score: score.psnr)[:-1]]


def test_a_video_is_spoken_of_in_frames_and_times(splat_run, tmp_path, monkeypatch):
    names = [frame_name(SimpleNamespace(seconds=seconds)) for seconds in (0, 1.25, 62.5, 6001)]
    assert [label_of(name) for name in [*names[1:], f"a/b-c-{names[0]}", "x.jpg"]] == [
        *("0:01.2", "1:02.5", "100:01.0", "a/b-c at 0:00.0", "x.jpg")
    ]
    assert noun_for([*names, "x.jpg"]) == "photo"
    monkeypatch.setattr(splat_run, "scene_with", lambda edits: replace(splat_run.as_trained, photo_names=names))
    write_report(splat_run, tmp_path / "report.html")
    text = " ".join(Parsed((tmp_path / "report.html").read_text()).texts)
    assert "Made from 4 frames" in text and "1:02.5" in text and "photo" not in text.lower()


def test_the_verdict_names_the_side_of_the_subject_that_photos_missed_and_ignores_the_room():
    """No photo is within 55 degrees of +y. Few saw the far floor, which counts for nothing."""
    parts = [ball((0, 0, 0.3), 0.3), patch((-4, -4, 0), (8, 0, 0), (0, 8, 0))]
    scene = scene_of(parts, cameras_on_ring(range(60, 301, 15), (0, 0, 0.3), height=1.3), "around")
    tour = replace(tour_of(scene), opening=8)
    sides = judge_sides(scene, tour, [], "photo")
    grades = {side.name.split()[-1]: side.grade for side in sides}
    assert grades["front"] == grades["left"] == grades["right"] == 0 < min(grades["back"], grades["top"])
    assert in_a_sentence(sides, tour).startswith("It looks good from the front, the left and the right, but fair from")
    best = suggest_photos(scene, tour)[0]
    assert best.viewpoint.position[1] > 1 or best.direction == "higher"
    # Seen from the front, which is at -y, the right is +x.
    blurred = judge_sides(scene, tour, [Match(tour.viewpoints[2], 15, 15, held_out=False)], "photo")
    assert [side.name for side in blurred if "blurred" in side.reason] == ["from the right"]


def test_names_on_the_plan_need_no_mouse_and_cover_nothing():
    views = [replace(looking(degrees), name=f"IMG_2024_{degrees:04}.JPG") for degrees in range(0, 360, 45)]
    labels = GroundPlan(np.zeros(2), 12).labels(views, [])
    assert [label.text for label in labels] == [f"\u2026024_{degrees:04}" for degrees in range(0, 360, 45)]
    crowded = GroundPlan(np.zeros(2), 12).labels([looking(degrees) for degrees in range(360)], [])
    gaps = [np.hypot(a.x - b.x, a.y - b.y) for a in crowded for b in crowded if a is not b]
    assert len(crowded) > 6 and min(gaps) > 25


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
