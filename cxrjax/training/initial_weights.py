"""The weights that training starts from: ImageNet's, an earlier run's, or random ones.

The default weights are a fixed revision, and are fetched without the user's token; `hf:OWNER/NAME` uses the
token. No other text is sent to the hub. A repository gives its architecture, image size and pixel scaling. A
file's architecture is inferred from its shapes, and is a `tf_` port, which pads differently, if its batch
norms have counted no batch. An earlier run also gives the dense weights of findings of the same name.
"""

import contextlib
import functools
import re
from dataclasses import dataclass, field, replace
from typing import TypedDict

import numpy as np

from cxrjax.model.backbone import (
    BACKBONES,
    DEFAULT_BACKBONE,
    DEFAULT_WEIGHTS,
    DEFAULT_WEIGHTS_REVISION,
    Backbone,
)
from cxrjax.model.parameters import EncoderVariables, digest_tree
from cxrjax.model.timm_weights import convert_timm_weights
from cxrjax.runs.run import Floats, Run
from cxrjax.training.settings import RANDOM_WEIGHTS
from studystats.common.documents import read_json
from studystats.common.errors import InputError
from studystats.common.files import StrPath, is_file
from studystats.common.schema import convert_document

_HUB_FILE, _HUB_CONFIG = "model.safetensors", "config.json"
_HUB_PREFIX = "hf:"
_TIMM_NAME = re.compile(r"timm/(tf_)?efficientnet_b\d(\.\w+)?")
_FILE_SUFFIXES = (".safetensors", ".pth", ".pt", ".bin")


class _TimmInputs(TypedDict):
    input_size: tuple[int, int, int]
    mean: tuple[float, float, float]
    std: tuple[float, float, float]


class _TimmConfig(TypedDict):
    architecture: str
    pretrained_cfg: _TimmInputs


@dataclass(frozen=True)
class InitialWeights:
    """`variables` has every layer. `finding_kernels` has the dense weights of any findings, by name."""

    backbone: Backbone
    variables: EncoderVariables
    finding_kernels: dict[str, Floats] = field(default_factory=dict)

    def compute_digest(self) -> str:
        """Return the hash that a run's manifest stores. The keys here are part of the run format."""
        params, statistics = self.variables["encoder"], self.variables["statistics"]
        return digest_tree({"params": params, "statistics": statistics, "findings": self.finding_kernels})


def load_initial_weights(source: StrPath, seed: int, backbone_name: str | None = None) -> InitialWeights:
    """Load `source`: a safetensors file, a repository on the Hugging Face hub, or "random" with `seed`.

    The backbone is `backbone_name`, or else the one that the repository's config.json or the tensors imply.
    """
    backbone = BACKBONES.get(backbone_name or "")
    if source == RANDOM_WEIGHTS:
        return InitialWeights(backbone or DEFAULT_BACKBONE, init_encoder(backbone or DEFAULT_BACKBONE, seed))
    import safetensors
    import safetensors.numpy

    path = source if is_file(source) else download_weights(str(source))
    if source == DEFAULT_WEIGHTS:
        backbone = backbone or DEFAULT_BACKBONE
    elif path != source:
        backbone = _read_timm_config(download_weights(str(source), _HUB_CONFIG), backbone_name)
    try:
        tensors = safetensors.numpy.load_file(path)
    except (safetensors.SafetensorError, TypeError) as error:
        raise InputError(f"{source} is not a readable safetensors file ({error}).") from error
    return InitialWeights(*convert_timm_weights(tensors, str(source), backbone))


def _read_timm_config(path: str, backbone_name: str | None) -> Backbone:
    """Return the backbone in timm's config.json at `path`, with its image size and pixel scaling."""
    config = convert_document(read_json(path), _TimmConfig, path)
    if (name := backbone_name or config["architecture"]) not in BACKBONES:
        raise InputError(f"The weights are of {name}, but the backbones are: {', '.join(BACKBONES)}.")
    inputs = config["pretrained_cfg"]
    mean, sd = (round(float(np.mean(values)), 3) * 255 for values in (inputs["mean"], inputs["std"]))
    return replace(BACKBONES[name], image_size=inputs["input_size"][-1], pixel_mean=mean, pixel_sd=sd)


def copy_run_weights(run: Run, finding_names: tuple[str, ...]) -> InitialWeights:
    """Return the encoder of the final network of `run`, and its dense weights for any of `finding_names`."""
    network, indices = run.networks[0], zip(finding_names, run.match_findings(finding_names), strict=True)
    return InitialWeights(
        run.backbone,
        {
            "encoder": run.frozen["encoder"] | network["encoder"],
            "statistics": run.frozen["statistics"] | network["statistics"],
        },
        {name: network["findings"]["kernel"][:, index] for name, index in indices if index is not None},
    )


def init_encoder(backbone: Backbone, seed: int) -> EncoderVariables:
    """Return random variables for `backbone`, determined by `seed`."""
    import jax

    from cxrjax.model.efficientnet import EfficientNet

    init = jax.jit(EfficientNet(backbone, training=True).init)
    variables = init(jax.random.key(seed, impl="rbg"), np.zeros((1, *backbone.get_input_shape(0))))
    return jax.tree.map(np.array, {"encoder": variables["params"], "statistics": variables["batch_stats"]})


def download_weights(source: str, file_name: str = _HUB_FILE) -> str:
    """Return the local path of `file_name` in the hub repository `source`, downloading it unless cached.

    A mistyped path looks like a repository's name. So the hub is contacted only for timm's EfficientNets,
    without the user's token, and for a name with the prefix `hf:`.
    """
    from huggingface_hub import hf_hub_download

    name = source.removeprefix(_HUB_PREFIX)
    is_explicit = name != source
    revision = DEFAULT_WEIGHTS_REVISION if name == DEFAULT_WEIGHTS else None
    download = functools.partial(hf_hub_download, name, file_name, revision=revision)
    with contextlib.suppress(OSError, ValueError):
        return download(local_files_only=True)
    if not is_explicit and (name.endswith(_FILE_SUFFIXES) or not _TIMM_NAME.fullmatch(name)):
        raise InputError(
            f"There is no file {source}. --weights takes a safetensors file, a timm name such as "
            f"{DEFAULT_WEIGHTS}, {_HUB_PREFIX}OWNER/NAME for another repository on the hub, or random."
        )
    try:
        return download(token=None if is_explicit else False)
    except Exception as error:  # The hub's client propagates the errors of whichever HTTP library it uses.
        raise InputError(
            f"Cannot download the weights '{name}' ({type(error).__name__}). On a machine with a network, "
            f"fetch https://huggingface.co/{name}/resolve/{revision or 'main'}/{_HUB_FILE}; "
            "then give that file with --weights FILE."
        ) from error
