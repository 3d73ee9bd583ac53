"""A mesh as GLB or STL."""

import io
from typing import Any

import numpy as np
import trimesh
from jaxtyping import Float, Int
from PIL import Image
from trimesh.exchange.gltf import export_glb
from trimesh.exchange.stl import export_stl

from fsnerf_plugin.errors import FsnerfError
from fsnerf_plugin.export.destination import SIGNATURE
from fsnerf_plugin.export.frames import LARGEST_UNSEEN_ERROR, FileFrame
from fsnerf_plugin.surface.mesh import Mesh
from fsnerf_plugin.surface.texture import Texture

_UNLIT = "KHR_materials_unlit"
_STL_HEADER = 80


def standing_frame(
    mesh: Mesh, level: Float[np.ndarray, "3 3"], axes: Float[np.ndarray, "3 3"], size: float
) -> FileFrame:
    """Turn by `level` and then by `axes`, and stand the mesh on the origin with its longest side `size` long."""
    levelled = mesh.vertices @ level.T
    low, high = levelled.min(axis=0), levelled.max(axis=0)
    scale, foot = size / float((high - low).max()), np.append((low + high)[:2] / 2, low[2])
    return FileFrame(axes @ level, -scale * axes @ foot, scale)


def encode_stl(mesh: Mesh, frame: FileFrame) -> bytes:
    moved = _in_frame(mesh, frame)
    return (
        SIGNATURE.encode().ljust(_STL_HEADER)
        + export_stl(trimesh.Trimesh(moved.vertices, moved.faces, process=False))[_STL_HEADER:]
    )


def encode_glb(mesh: Mesh, texture: Texture, frame: FileFrame, name: str) -> bytes:
    moved, jpeg = _in_frame(mesh, frame), io.BytesIO()
    Image.fromarray(texture.image).save(jpeg, "JPEG", quality=92, subsampling=0)
    material = trimesh.visual.material.PBRMaterial(
        baseColorTexture=Image.open(jpeg), metallicFactor=0.0, roughnessFactor=1.0, doubleSided=not mesh.is_closed()
    )
    # trimesh counts v from the bottom.
    visual = trimesh.visual.TextureVisuals(uv=texture.uvs * [1, -1] + [0, 1], material=material)
    vertices, normals = moved.vertices[texture.vertices], moved.normals[texture.vertices]
    shape = trimesh.Trimesh(
        vertices, _facing_out(texture.faces, frame), vertex_normals=normals, visual=visual, process=False
    )

    def finish(tree: dict[str, Any]) -> None:
        tree["asset"]["generator"] = SIGNATURE
        tree["meshes"][0]["name"] = tree["nodes"][-1]["name"] = name
        # The photos have the light in them already.
        tree["extensionsUsed"], tree["materials"][0]["extensions"] = [_UNLIT], {_UNLIT: {}}

    return export_glb(trimesh.Scene(shape), include_normals=True, tree_postprocessor=finish)


def _in_frame(mesh: Mesh, frame: FileFrame) -> Mesh:
    vertices = frame.scale * mesh.vertices @ frame.axes.T + frame.origin
    if np.abs(vertices.astype(np.float32) - vertices).max() > 0.1 * LARGEST_UNSEEN_ERROR * frame.scale:
        raise FsnerfError("the scene is too far from its origin for a mesh's precision. Leave out --frame capture.")
    return Mesh(vertices, _facing_out(mesh.faces, frame))


def _facing_out(faces: Int[np.ndarray, "faces 3"], frame: FileFrame) -> Int[np.ndarray, "faces 3"]:
    return faces if np.linalg.det(frame.axes) > 0 else faces[:, ::-1]
