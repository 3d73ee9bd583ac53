# The protocol of `scripts/benchmark poses`. `fsnerf prepare` is given the photos alone.

# Scenes, and how many of their photos, spread evenly over the sequence.
spread:
  buddha: [13]
  temple: [16]
  bonsai: [30, 292]
  fox: [6, 12]
  living_room: [6, 12]

# LLFF scenes, and how many of their published training views.
training_views:
  fern: [3, 6]
  flower: [3, 6]

# Photos drawn at random, from each scene in turn. Many of these sets cannot be placed, and must then be refused.
subsets:
  scenes: [buddha, temple, bonsai]
  count: 40
  fewest: 4
  most: 8
  seed: 0

# A camera is right if it is within these of the truth.
right:
  degrees: 3
  focal_percent: 10

# Each video's capture is trained briefly with fsnerf-splat, and scored on its held-out frames.
videos:
  files: [colosseum/video.mp4]
  flags: --max-num-iterations 400
  longest_side: 320
  # Made by the benchmark: 10-bit HDR, stored on its side, at an uneven pace and frame rate, three frames in five blurred.
  portrait: {frames: 100, degrees: 80, width: 360, height: 640, focal: 520}
