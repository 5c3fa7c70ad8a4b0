import json

import pytest

from cxrjax.model.backbone import DEFAULT_WEIGHTS, DEFAULT_WEIGHTS_REVISION
from cxrjax.training.initial_weights import download_weights, load_initial_weights
from studystats.common.errors import InputError


@pytest.fixture
def hub_requests(monkeypatch):
    """The requests that would reach the hub, from an empty cache."""
    requests = []

    def download(name, filename, *, local_files_only=False, **options):
        if local_files_only:
            raise FileNotFoundError
        requests.append((name, options))
        return filename

    monkeypatch.setattr("huggingface_hub.hf_hub_download", download)
    return requests


@pytest.mark.parametrize(
    "path", ["patients/smith", "weights/b0.pth", "timm/efficientnet_b0.pth", "timm/mine", "b0"]
)
def test_a_mistyped_path_never_reaches_the_hub(hub_requests, path):
    with pytest.raises(InputError, match=f"There is no file {path}.*hf:OWNER/NAME"):
        load_initial_weights(path, 0)
    assert hub_requests == []


def test_the_default_is_pinned_and_only_an_explicit_repository_gets_the_token(hub_requests):
    for source in (DEFAULT_WEIGHTS, "hf:lab/private"):
        download_weights(source)
    assert len(DEFAULT_WEIGHTS_REVISION) == 40
    assert hub_requests == [
        (
            DEFAULT_WEIGHTS,
            {"revision": DEFAULT_WEIGHTS_REVISION, "token": False},
        ),
        ("lab/private", {"revision": None, "token": None}),
    ]


def test_a_repository_gives_the_backbone_its_size_and_pixel_scaling(imagenet_file, tmp_path, monkeypatch):
    inputs = {"input_size": [3, 260, 260], "mean": [0.5] * 3, "std": [0.25] * 3}
    (tmp_path / "config.json").write_text(
        json.dumps({"architecture": "tf_efficientnet_b0", "pretrained_cfg": inputs})
    )
    files = {"model.safetensors": imagenet_file, "config.json": str(tmp_path / "config.json")}
    monkeypatch.setattr("huggingface_hub.hf_hub_download", lambda name, filename, **_: files[filename])
    backbone = load_initial_weights("hf:lab/model", 0).backbone
    assert (backbone.same_padding, backbone.batch_norm_epsilon) == (True, 1e-3)
    assert (backbone.image_size, backbone.pixel_mean, backbone.pixel_sd) == (260, 127.5, 63.75)
