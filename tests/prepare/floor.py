"""Photos of a flat floor, by a plain homography, and the true place on the floor of any pixel."""

import cv2
import numpy as np
from PIL import Image

from fsnerf_plugin.prepare.exif import Camera
from fsnerf_plugin.prepare.photos import Stage

WIDTH, HEIGHT, FOCAL = 256, 192, 400


def blotches(seed, width, height):
    noise = np.random.default_rng(seed).integers(0, 256, (height // 5, width // 5), np.uint8)
    return cv2.resize(noise, (width, height), interpolation=cv2.INTER_CUBIC)


def view_of(x, y, slant_degrees=0.0, distance=FOCAL):
    """Return the homography from the floor's pixels to those of a camera that looks at (x, y)."""
    cos, sin = np.cos(np.radians(slant_degrees)), np.sin(np.radians(slant_degrees))
    lens = np.array([[FOCAL, 0, WIDTH / 2], [0, FOCAL, HEIGHT / 2], [0, 0, 1]])
    return lens @ [[cos, 0, 0], [0, 1, 0], [sin, 0, distance]] @ [[1, 0, -x], [0, 1, -y], [0, 0, 1]]


def picture(floor, view):
    fine = cv2.warpPerspective(floor, np.array([[3, 0, 1], [0, 3, 1], [0, 0, 1]]) @ view, (3 * WIDTH, 3 * HEIGHT))
    return cv2.resize(fine, (WIDTH, HEIGHT), interpolation=cv2.INTER_AREA)


def staged(folder, pictures):
    stage = Stage(folder)
    for index, pixels in enumerate(pictures):
        image = Image.fromarray(pixels).convert("RGB")
        stage.add(f"{index}.png", image, Camera(*image.size, None, ()))
    return stage.photos


def misses(graph, pair, views):
    """Return how far apart on the floor the two ends of each match are."""
    ends = [np.insert(at - 0.5, 2, 1, axis=1) @ np.linalg.inv(views[i]).T for i, at in zip(pair, graph.places(pair))]
    here, there = (end[:, :2] / end[:, 2:] for end in ends)
    return np.linalg.norm(here - there, axis=1)
