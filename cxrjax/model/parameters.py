"""The types of the network's parameters, and operations on them that take NumPy and JAX arrays alike."""

import hashlib
from collections.abc import Collection, Mapping
from typing import Any, NotRequired, TypedDict

import numpy as np

# A NumPy or JAX array. JAX's own type is not named, since opening a run imports no JAX.
type AnyArray = Any
# Nested by module name, as in a Linen variable collection.
type ArrayTree = dict[str, Any]


class DenseParams(TypedDict):
    kernel: AnyArray
    bias: AnyArray


# The diagnosis head's layers, whose names sort in the order of application.
type HeadParams = dict[str, DenseParams]


class EncoderVariables(TypedDict):
    """Some of the encoder's layers: their parameters, and their batch norms' running statistics."""

    encoder: ArrayTree
    statistics: ArrayTree


class NetworkVariables(EncoderVariables):
    """One fold's trained layers and heads. The keys are part of the run format."""

    findings: DenseParams
    diagnosis: NotRequired[HeadParams]


def compute_affine(
    scale: AnyArray, bias: AnyArray, mean: AnyArray, variance: AnyArray, epsilon: float
) -> tuple[AnyArray, AnyArray]:
    """Return the factor and the offset that apply a batch norm with these parameters and statistics."""
    factor = scale / (variance + epsilon) ** 0.5
    return factor, bias - mean * factor


def fuse_batch_norm(params: ArrayTree, statistics: ArrayTree, epsilon: float) -> ArrayTree:
    """Return `params` for inference: each batch norm, with its `statistics`, fused into its convolution."""
    if "scale" not in params:
        return {
            name: fuse_batch_norm(child, statistics[name], epsilon) if name in statistics else child
            for name, child in params.items()
        }
    scale, shift = compute_affine(
        params["scale"], params["bias"], statistics["mean"], statistics["var"], epsilon
    )
    return {"kernel": params["kernel"] * scale, "bias": shift}


def select_layers(variables: EncoderVariables, layer_names: Collection[str]) -> EncoderVariables:
    """Return the part of `variables` that belongs to `layer_names`."""
    params, statistics = (
        {name: layer for name, layer in tree.items() if name in layer_names}
        for tree in (variables["encoder"], variables["statistics"])
    )
    return {"encoder": params, "statistics": statistics}


def flatten_tree(tree: Mapping[str, Any], prefix: str = "") -> dict[str, AnyArray]:
    """Return the leaves of `tree` by their paths, such as `top/scale`, each preceded by `prefix`."""
    leaves: dict[str, AnyArray] = {}
    for name, child in tree.items():
        leaves |= (
            flatten_tree(child, f"{prefix}{name}/") if isinstance(child, dict) else {prefix + name: child}
        )
    return leaves


def unflatten_tree(leaves: Mapping[str, AnyArray]) -> Any:
    """Return the tree that `flatten_tree` turns into `leaves`."""
    tree: ArrayTree = {}
    for path, leaf in leaves.items():
        *parent_names, name = path.split("/")
        branch = tree
        for parent_name in parent_names:
            branch = branch.setdefault(parent_name, {})
        branch[name] = leaf
    return tree


def digest_tree(tree: Mapping[str, Any]) -> str:
    """Return a hash of the paths, shapes, dtypes and values in `tree`. Run manifests store it."""
    digest = hashlib.sha256()
    for path, leaf in sorted(flatten_tree(tree).items()):
        array = np.ascontiguousarray(leaf)
        digest.update(f"{path} {array.shape} {array.dtype}".encode())
        digest.update(array.data)
    return digest.hexdigest()[:32]
