# The protocol of `scripts/benchmark quality --protocol configs/ablation.yml`: each ingredient left out in turn.
runs:
  - {scene: fern, views: 3}
  - {scene: fern, views: 3, name: no-stereo, flags: --pipeline.start random}
  - {scene: fern, views: 3, name: no-borders, flags: --pipeline.extend-borders False}
  - {scene: fern, views: 3, name: no-dropout, method: fsnerf-splat, flags: --pipeline.model.dropout 0}
  - {scene: fern, views: 3, name: no-decay, method: fsnerf-splat, flags: --pipeline.model.opacity-decay 0}
  - {scene: fern, views: 3, name: no-densify, method: fsnerf-splat, flags: --pipeline.model.densify False}
  - {scene: fern, views: 3, name: no-depth-loss, method: fsnerf, flags: --pipeline.model.depth-weight 0}
  - {scene: fern, views: 3, name: no-distortion, method: fsnerf, flags: --pipeline.model.distortion-weight 0}
  - {scene: fern, views: 3, name: frequency-mask, method: fsnerf, flags: --pipeline.model.frequency-mask-end 0.5}
  - {scene: fern, views: 3, name: occlusion, method: fsnerf, flags: --pipeline.model.occlusion-weight 0.01}
