"""What nerfacc's and gsplat's kernels can take. The adapters keep everything else from them."""

# nerfacc adds up its steps in float32. Much further out than this, a step adds nothing and the GPU hangs.
MAX_STEPS = 2**22
# It has no limit on a ray's samples either, and a ray that hardly moves would take millions.
MIN_DIRECTION = 1e-3
# It looks for a ray's first and last cell 1e-6 inside its ends. If those cross over, it walks off the grid.
MAX_DIRECTION = 10.0
MIN_STRETCH = 1e-5
# It multiplies by the inverse of each component, which is NaN for a ray that lies in the face of a level.
MIN_COMPONENT = 1e-20

# In pixels. gsplat takes the fourth power of this in float32, and three times it must fit an int32.
MAX_SCREEN_SCALE = 1e8
MIN_SQUARED_QUATERNION = 1e-30
