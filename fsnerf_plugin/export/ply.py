"""The PLY layout of the original 3D Gaussian splatting code."""

import torch

from fsnerf_plugin.errors import FsnerfError
from fsnerf_plugin.export.destination import SIGNATURE
from fsnerf_plugin.export.frames import LARGEST_UNSEEN_ERROR
from fsnerf_plugin.ops.contracts import Splats

# Several viewers refuse or ignore any other number of harmonics.
_BASES = 15


def encode_ply(splats: Splats, antialiased: bool, unit: float = 1.0) -> bytes:
    """Encode the splats as a binary PLY. `unit` is the run's, in the splats' coordinates."""
    count = len(splats.means)
    if (splats.means.float() - splats.means).abs().amax(dim=1).median() > LARGEST_UNSEEN_ERROR * unit:
        raise FsnerfError("the scene is too far from its origin for a PLY's precision. Leave out --frame capture.")
    by_channel = torch.nn.functional.pad(splats.sh_rest.transpose(1, 2), (0, _BASES - splats.sh_rest.shape[1]))
    numbered = {"f_dc": splats.sh_base, "f_rest": by_channel.flatten(1)}
    columns = dict(zip(("x", "y", "z"), splats.means.T)) | dict.fromkeys(("nx", "ny", "nz"), torch.zeros(count))
    columns |= {f"{name}_{i}": column for name, block in numbered.items() for i, column in enumerate(block.T)}
    columns["opacity"] = splats.opacities.logit(eps=1e-6)
    columns |= {f"scale_{i}": column for i, column in enumerate(splats.scales.clamp(min=1e-30).log().T)}
    columns |= {f"rot_{i}": column for i, column in enumerate(torch.nn.functional.normalize(splats.quats).T)}
    header = ["ply", "format binary_little_endian 1.0", f"comment {SIGNATURE}"]
    header += ["comment SplatRenderMode: mip"] * antialiased
    header += [f"element vertex {count}", *(f"property float {name}" for name in columns), "end_header", ""]
    table = torch.stack([column.float() for column in columns.values()], dim=1)
    return "\n".join(header).encode() + table.numpy().astype("<f4", copy=False).tobytes()
