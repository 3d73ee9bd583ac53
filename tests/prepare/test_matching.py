import numpy as np
import pytest

from fsnerf_plugin.prepare.advice import retake_advice
from fsnerf_plugin.prepare.features import find_features
from fsnerf_plugin.prepare.graph import MatchGraph
from fsnerf_plugin.prepare.pairs import choose_pairs, measure_similarity
from tests.prepare.floor import blotches, misses, picture, staged, view_of

RUG = np.tile(blotches(0, 70, 70), (8, 16))


def graph_of(folder, floor, views):
    return MatchGraph(staged(folder, [picture(floor, view) for view in views]))


def test_tilted_copies_link_photos_that_are_too_far_apart_without_them(tmp_path):
    views = [view_of(400, 400), view_of(400, 400, slant_degrees=66)]
    graph = graph_of(tmp_path, blotches(0, 800, 800), views)
    assert graph.shared(0, 1) < 25
    graph.try_harder([1])
    assert graph.shared(0, 1) > 100 and np.median(misses(graph, (0, 1), views)) < 0.7


def test_two_parts_of_a_rug_are_not_taken_for_one(tmp_path):
    floor = RUG.copy()
    floor[:, 200:320], floor[:, 690:810] = blotches(1, 120, 560), blotches(2, 120, 560)
    graph = graph_of(tmp_path, floor, [view_of(200, 280), view_of(690, 280, 10), view_of(230, 290, -10)])
    assert graph.shared(0, 1) == graph.shared(1, 2) == 0 and graph.shared(0, 2) > 100
    assert "a pattern that repeats" in retake_advice(1, [0, 2], graph, None)


def test_a_pattern_that_fills_the_photos_still_links_them(tmp_path):
    stained = (0.8 * RUG + 0.2 * blotches(1, *RUG.shape[::-1])).astype(np.uint8)
    views = [view_of(400, 280), view_of(410, 285, 5)]
    graph = graph_of(tmp_path, stained, views)
    assert graph.shared(0, 1) > 300 and np.percentile(misses(graph, (0, 1), views), 95) < 1


def test_a_stamp_that_stays_in_place_links_nothing(tmp_path):
    pictures = [blotches(seed, 255, 190) for seed in (0, 1)]
    for pixels in pictures:
        pixels[-50:, -100:] = blotches(2, 100, 50)
    assert MatchGraph(staged(tmp_path, pictures)).shared(0, 1) == 0


def test_shuffled_photos_of_a_loop_are_paired_with_both_their_neighbours():
    count, step = 40, 40
    wall = blotches(0, count * step, 100)
    order = np.random.default_rng(0).permutation(count)
    features = [find_features(np.roll(wall, -step * place, axis=1)[:, :120].copy()) for place in order]
    pairs = {frozenset(order[list(pair)]) for pair in choose_pairs(measure_similarity(features))}
    assert all({place, (place + 1) % count} in pairs for place in range(count))


@pytest.mark.parametrize("count", [30, 300])
def test_the_pairs_grow_in_proportion_to_the_photos(count):
    similarity = np.random.default_rng(0).uniform(-0.5, 0.5, (count, count))
    assert 3 * count < len(choose_pairs(similarity + similarity.T)) < 10 * count
