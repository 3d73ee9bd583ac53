# The protocol of `scripts/benchmark poses`: scenes, and how many of their photos `fsnerf prepare` is given.
# Photos are spread evenly over the sequence. In LLFF scenes they are the published training views.
scenes:
  fern: [3, 6]
  flower: [3, 6]
  fox: [6, 12]
  living_room: [6, 12]
