import pytest

from fsnerf_plugin.training.optimizer import DecayingAdamConfig


def test_a_cooling_rate_holds_and_then_falls_in_a_straight_line():
    adam = DecayingAdamConfig(lr=2.0, cooling=0.4)
    assert [adam.lr_at(fraction) for fraction in (0, 0.6, 0.7, 0.9, 1)] == pytest.approx([2, 2, 1.5, 0.5, 0.02])


def test_without_cooling_the_rate_falls_exponentially_to_its_final_factor():
    adam = DecayingAdamConfig(lr=2.0, final_lr_factor=0.25)
    assert [adam.lr_at(fraction) for fraction in (0, 0.5, 1)] == pytest.approx([2, 1, 0.5])
