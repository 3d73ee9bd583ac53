# The protocol of `scripts/benchmark quality`. Every run has default settings, apart from the flags given here.
# `views` is --num-views; without it, a run has only --data. Chair is for scoring, never for tuning.
# Runs are scored at the size of the photos on disk. `turn` draws a full turn around the subject.
# `from_above` trains on 24 of the lower cameras, and scores the 8 highest held-out ones.
runs:
  - {scene: bonsai, views: 12, turn: true}
  - {scene: bonsai, views: 24, method: fsnerf-splat, turn: true}
  - {scene: bonsai, turn: true}
  - {scene: bonsai, name: above, from_above: true, method: fsnerf-splat}
  - {scene: church}
  - {scene: buddha, method: fsnerf-splat, turn: true}
  - {scene: fern, views: 3}
  - {scene: room, views: 3}
  - {scene: lego, views: 8}
  - {scene: flower, views: 3}
  - {scene: chair, views: 8}
  - {scene: lego}
  - {scene: fox}
  - {scene: living_room}
  - {scene: fern, views: 6}
  - {scene: fern, views: 9}
  - {scene: fox, views: 9}
  - {scene: living_room, views: 9}
  # An ablation that needs a whole run: in a short one, longer steps win by reaching more pixels.
  - {scene: lego, views: 8, name: long-steps, method: fsnerf, flags: --pipeline.model.step-size 0.04}
