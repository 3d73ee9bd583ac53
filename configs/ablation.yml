# The protocol of `scripts/benchmark quality --protocol configs/ablation.yml`: each ingredient left out in turn, in
# short runs on small photos. The `flags` at the top hold for every run, and `downscale` unless a run has its own.
downscale: 2
flags:
  fsnerf-splat: --max-num-iterations 700
  fsnerf: --max-num-iterations 1200 --pipeline.model.samples-per-batch 16000 --pipeline.model.log2-table-size 16
runs:
  - {scene: fern, views: 3}
  - {scene: fern, views: 3, name: no-stereo, flags: --pipeline.start random}
  - {scene: fern, views: 3, name: no-borders, flags: --pipeline.extend-borders False}
  - {scene: fern, views: 3, name: no-dropout, method: fsnerf-splat, flags: --pipeline.model.dropout 0}
  - {scene: fern, views: 3, name: no-decay, method: fsnerf-splat, flags: --pipeline.model.opacity-decay 0}
  - {scene: fern, views: 3, name: no-smoothness, method: fsnerf-splat, flags: --pipeline.model.smoothness-weight 0}
  - {scene: fern, views: 3, name: no-size-loss, method: fsnerf-splat, flags: --pipeline.model.size-weight 0}
  - {scene: fern, views: 3, name: no-depth-loss, method: fsnerf, flags: --pipeline.model.depth-weight 0}
  - {scene: fern, views: 3, name: frequency-mask, method: fsnerf, flags: --pipeline.model.frequency-mask-end 0.5}
  - {scene: fern, views: 3, name: occlusion, method: fsnerf, flags: --pipeline.model.occlusion-weight 0.01}
  - {scene: living_room, views: 5, downscale: 8}
  - {scene: living_room, views: 5, downscale: 8, name: no-borders, flags: --pipeline.extend-borders False}
  - scene: living_room
    views: 5
    downscale: 8
    name: no-dropout
    method: fsnerf-splat
    flags: --pipeline.model.dropout 0
  - scene: living_room
    views: 5
    downscale: 8
    name: no-smoothness
    method: fsnerf-splat
    flags: --pipeline.model.smoothness-weight 0
  - {scene: lego, views: 8}
  - {scene: lego, views: 8, name: no-hull, flags: --pipeline.start random}
  - {scene: lego, views: 8, name: no-densify, method: fsnerf-splat, flags: --pipeline.model.densify False}
  - {scene: lego, views: 8, name: no-smoothness, method: fsnerf-splat, flags: --pipeline.model.smoothness-weight 0}
  - {scene: lego, views: 8, name: no-decay, method: fsnerf, flags: --optimizers.tables.optimizer.weight-decay 0}
