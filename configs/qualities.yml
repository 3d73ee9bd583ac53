# What `--quality draft` and `best` give. Most `standard` runs are in quality.yml.
runs:
  - {scene: fern, views: 3, name: draft, flags: --quality draft}
  - {scene: church, name: draft, flags: --quality draft}
  - {scene: bonsai, name: draft, flags: --quality draft}
  - {scene: lego, name: draft, flags: --quality draft}
  - {scene: church, method: fsnerf}
  - {scene: bonsai, method: fsnerf}
  - {scene: bonsai, name: best, flags: --quality best}
  - {scene: church, name: best, flags: --quality best}
  - {scene: lego, name: best, flags: --quality best}
