# The protocol of `scripts/benchmark casual`. benchmarks/spoiling.py makes the scenes.
flags:
  fsnerf-splat: --max-num-iterations 1500
runs:
  - {scene: church-clean, method: fsnerf-splat}
  - scene: church-clean
    method: fsnerf-splat
    name: uncured
    flags: &uncured --pipeline.correct-poses False --pipeline.ignore-moving False --pipeline.undo-shake False
  - {scene: church-passers-by, method: fsnerf-splat}
  - {scene: church-passers-by, method: fsnerf-splat, name: uncured, flags: *uncured}
  - {scene: church-loose-poses, method: fsnerf-splat}
  - {scene: church-loose-poses, method: fsnerf-splat, name: uncured, flags: *uncured}
  - {scene: church-shake, method: fsnerf-splat}
  - {scene: church-shake, method: fsnerf-splat, name: uncured, flags: *uncured}
  - {scene: bonsai-clean, method: fsnerf-splat}
  - {scene: bonsai-clean, method: fsnerf-splat, name: uncured, flags: *uncured}
  - {scene: bonsai-passers-by, method: fsnerf-splat}
  - {scene: bonsai-passers-by, method: fsnerf-splat, name: uncured, flags: *uncured}
  - {scene: bonsai-loose-poses, method: fsnerf-splat}
  - {scene: bonsai-loose-poses, method: fsnerf-splat, name: uncured, flags: *uncured}
  - {scene: bonsai-shake, method: fsnerf-splat}
  - {scene: bonsai-shake, method: fsnerf-splat, name: uncured, flags: *uncured}
  - {scene: church-rolling-shutter, method: fsnerf-splat}
  - {scene: church-rolling-shutter, method: fsnerf-splat, name: uncured, flags: *uncured}
  - {scene: bonsai-rolling-shutter, method: fsnerf-splat}
  - {scene: bonsai-rolling-shutter, method: fsnerf-splat, name: uncured, flags: *uncured}
  - {scene: church-clean, method: fsnerf}
  - {scene: church-passers-by, method: fsnerf}
  - {scene: church-loose-poses, method: fsnerf}
  - {scene: church-shake, method: fsnerf}
