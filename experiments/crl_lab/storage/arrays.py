"""Orbax folders of nested dictionaries of NumPy arrays, which open anywhere, also without crl-jax."""

import hashlib
import json
import os
import re
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp
from flax.traverse_util import flatten_dict, unflatten_dict

from crl_lab.config.migrations import Kind, check_format, upgrade
from crl_lab.errors import CrlError
from crl_lab.paths import is_incidental
from crl_lab.storage.run_directory import write_json

MANIFEST = "manifest.json"
# What reading a damaged folder's manifest can raise.
DAMAGE = OSError, ValueError, KeyError, TypeError, AttributeError


def named_leaves(tree: Any) -> dict[str, Any]:
    """Return the leaves of a pytree by their paths, such as "model/params/head/kernel"."""
    paths = jax.tree.leaves_with_path(tree)
    return {jax.tree_util.keystr(path, simple=True, separator="/"): leaf for path, leaf in paths}


def save_arrays(folder: Path, arrays: Mapping[str, Any], manifest: Mapping[str, Any]) -> None:
    """Write arrays to a new folder, with a manifest that has the given fields and each file's digest."""
    # Orbax refuses empty arrays, and their shapes say all there is.
    stored = {name: np.asarray(leaf) for name, leaf in arrays.items() if leaf.size}
    try:
        with ocp.PyTreeCheckpointer() as checkpointer:
            checkpointer.save(folder.absolute(), unflatten_dict(stored, sep="/"))
    except ValueError as error:  # How TensorStore reports a failed write.
        if not (code := re.search(r"os_error_code='(\d+)'", str(error))):
            raise
        raise OSError(int(code[1]), os.strerror(int(code[1]))) from error
    # Orbax notes the folder's full path there, which would travel with a shared export.
    for marker in folder.glob("commit_success.txt"):
        marker.write_bytes(b"")
    write_json(folder / MANIFEST, {**manifest, "sha256": _digests(folder), "crc": _crc(manifest)})


def read_manifest(folder: Path) -> dict[str, Any]:
    """Return the folder's manifest, or raise one of `DAMAGE`. The other files are not checked."""
    manifest = json.loads((folder / MANIFEST).read_bytes())
    check_format(manifest["format_version"], folder)
    crc = _crc({key: manifest[key] for key in manifest.keys() - {"format_version", "sha256", "crc"}})
    if manifest.get("crc", crc) != crc:
        raise ValueError("not what was saved")
    return dict(manifest)


def verified_manifest(folder: Path) -> dict[str, Any]:
    """Check every file, or raise one of `DAMAGE`. Orbax itself would miss a flipped bit in an array."""
    manifest = read_manifest(folder)
    saved = {name: digest for name, digest in manifest["sha256"].items() if _is_ours(name)}
    if not saved.items() <= _digests(folder).items():
        raise ValueError("not what was saved")
    return manifest


def load_arrays(folder: Path, kind: Kind = "checkpoint") -> dict[str, np.ndarray]:
    """Return a verified folder's arrays by name, as the present format has them."""
    version = json.loads((folder / MANIFEST).read_bytes())["format_version"]
    with ocp.PyTreeCheckpointer() as checkpointer:
        arrays = dict(flatten_dict(checkpointer.restore(folder.absolute()), sep="/"))
    return upgrade(kind, arrays, version, folder)


def as_tree(arrays: Mapping[str, np.ndarray], shapes: Any, folder: Path) -> Any:
    """Arrange named arrays as the pytree `shapes`, or raise a `CrlError` if one does not fit it."""

    def restore(name: str, expected: jax.ShapeDtypeStruct) -> np.ndarray:
        found = arrays.get(name) if expected.size else np.zeros(expected.shape, expected.dtype)
        if found is None or (found.shape, found.dtype) != (expected.shape, expected.dtype):
            raise CrlError(
                f"checkpoint {folder} does not fit this run ({name} differs). "
                "If it came from another run, move it away."
            )
        return found

    leaves = [restore(name, expected) for name, expected in named_leaves(shapes).items()]
    return jax.tree.unflatten(jax.tree.structure(shapes), leaves)


def _crc(fields: Mapping[str, Any]) -> int:
    return zlib.crc32(json.dumps(fields, sort_keys=True).encode())


def _digests(folder: Path) -> dict[str, str]:
    def digest(path: Path) -> str:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()

    return {
        path.relative_to(folder).as_posix(): digest(path)
        for path in sorted(folder.rglob("*"))
        if path.is_file() and _is_ours(path.relative_to(folder).as_posix())
    }


def _is_ours(name: str) -> bool:
    """On some drives macOS writes a `._` file beside every other, which a copy then leaves out."""
    return not any(map(is_incidental, name.split("/")))
