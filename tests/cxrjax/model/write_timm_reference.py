"""Writes timm_reference.npz: timm's features for two generated images. Needs the bench extra."""

from pathlib import Path

import numpy as np
import timm
import torch

down, across = np.mgrid[:224, :224]
waves = [np.sin(down / period) * np.cos(across / 11 + down / 40) for period in (5, 23)]
images = (127 + 90 * np.array(waves) + 30 * np.sin(down * across / 300)).astype(np.uint8)
pixels = torch.tensor((images / 255 - 0.449) / 0.226, dtype=torch.float32)[:, None].repeat(1, 3, 1, 1)
network = timm.create_model("efficientnet_b0.ra_in1k", pretrained=True)
with torch.no_grad():
    features = {
        mode: network.train(mode == "training")
        .forward_features(pixels)
        .permute(0, 2, 3, 1)
        .numpy()[:, ::3, ::3]
        for mode in ("inference", "training")
    }
    # The same tensors under TensorFlow's padding and epsilon. The sides are 75, 38, 19, 10, 5 and 3.
    ported = timm.create_model("tf_efficientnet_b0").eval()
    ported.load_state_dict(timm.create_model("efficientnet_b0.ra_in1k", pretrained=True).state_dict())
    features["ported"] = ported.forward_features(pixels[..., :75, :75]).permute(0, 2, 3, 1).numpy()
models = (timm.create_model(f"efficientnet_b{index}", num_classes=0, in_chans=1) for index in range(5))
features["parameter_counts"] = [sum(tensor.numel() for tensor in model.parameters()) for model in models]
np.savez_compressed(Path(__file__).with_name("timm_reference.npz"), images=images, **features)
