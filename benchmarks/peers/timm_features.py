"""python timm_features.py ARCHITECTURE WEIGHTS OUTPUT.npz MEAN SD SIZE...: timm's features of random images.

If the file WEIGHTS does not exist, random weights are written there.
"""

import sys
from pathlib import Path

import numpy as np
import timm
import torch
from safetensors.torch import load_file, save_file

architecture, weights_file, output_file, mean, sd, *sizes = sys.argv[1:]
torch.manual_seed(0)
torch.set_grad_enabled(False)
network = timm.create_model(architecture)
if Path(weights_file).exists():
    network.load_state_dict(load_file(weights_file))
else:
    # With the statistics of one batch, the activations keep their scale through every layer.
    batch_norms = [module for module in network.modules() if isinstance(module, torch.nn.BatchNorm2d)]
    for module in batch_norms:
        module.momentum = 1
        module.weight.uniform_(0.3, 0.7)
        module.bias.normal_(0, 0.3)
    network.train()(torch.randn(4, 1, 128, 128).repeat(1, 3, 1, 1))
    # Variances near 0 would amplify other images until timm's float32 differs from its float64.
    for module in batch_norms:
        module.running_var += 0.01
    save_file(network.state_dict(), weights_file)
arrays = {}
for size in map(int, sizes):
    images = torch.randint(256, (1, size, size), dtype=torch.uint8)
    pixels = ((images - torch.tensor(float(mean))) / float(sd))[:, None].repeat(1, 3, 1, 1)
    features = network.eval().forward_features(pixels).permute(0, 2, 3, 1)
    arrays |= {f"images_{size}": images.numpy(), f"features_{size}": features.numpy()}
np.savez(output_file, **arrays)
