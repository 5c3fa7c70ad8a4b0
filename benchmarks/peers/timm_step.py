"""timm's EfficientNet-B0 under the same two heads: seconds per step in each setting worth trying.

python timm_step.py BATCH FIRST_TRAINED_BLOCK float32|bfloat16
"""

import itertools
import json
import statistics
import sys
import time

import timm
import torch
from torch import nn

FINDINGS, CLASSES = 13, 3


class Bottleneck(nn.Module):
    def __init__(self, findings, classes, *, pretrained, first_block=0, drop_path=0.0, dropout=0.0):
        super().__init__()
        net = timm.create_model(
            "efficientnet_b0.ra_in1k", pretrained=pretrained, num_classes=0, drop_path_rate=drop_path
        )
        layers = [nn.Sequential(net.conv_stem, net.bn1), *itertools.chain(*net.blocks)]
        self.frozen = nn.Sequential(*layers[:first_block])
        self.trained = nn.Sequential(
            *layers[first_block:], net.conv_head, net.bn2, net.global_pool, nn.Dropout(dropout)
        )
        self.findings = nn.Linear(1280, findings)
        hidden = [layer for n in (findings, 64, 64) for layer in (nn.Linear(n, 64), nn.ReLU())]
        self.diagnosis = nn.Sequential(*hidden, nn.Linear(64, classes))

    def forward(self, activations):
        logits = self.findings(self.trained(activations))
        return logits, self.diagnosis(logits.sigmoid())


def time_step(batch, first_block, *, bfloat16, batch_statistics, compiled):
    model = Bottleneck(FINDINGS, CLASSES, pretrained=False, first_block=first_block)
    model = model.to(memory_format=torch.channels_last).train(batch_statistics)
    with torch.no_grad():
        inputs = model.frozen(torch.randn(batch, 3, 224, 224))
    inputs = inputs.contiguous(memory_format=torch.channels_last)
    findings = torch.randint(2, (batch, FINDINGS)).float()
    diagnoses = torch.randint(CLASSES, (batch,))
    optimiser = torch.optim.Adam(model.parameters(), 1e-4, fused=True)
    network = torch.compile(model) if compiled else model

    def time_once():
        start = time.perf_counter()
        with torch.autocast("cpu", torch.bfloat16, bfloat16):
            finding_logits, diagnosis_logits = network(inputs)
            loss = nn.functional.binary_cross_entropy_with_logits(finding_logits, findings)
            loss = loss + nn.functional.cross_entropy(diagnosis_logits, diagnoses) / CLASSES
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        loss.item()
        return time.perf_counter() - start

    return statistics.median([time_once() for _ in range(2 + max(3, 96 // batch))][2:])


if __name__ == "__main__":
    results = {}
    precisions = dict.fromkeys(["float32", sys.argv[3]])
    for precision, kind in itertools.product(
        precisions, ["fixed statistics", "batch statistics", "compiled"]
    ):
        # torch.compile is slow to start, so it gets only the native precision and our kind of statistics.
        if kind != "compiled" or precision == sys.argv[3]:
            results[f"{precision}, {kind}"] = time_step(
                *map(int, sys.argv[1:3]),
                bfloat16=precision == "bfloat16",
                batch_statistics=kind != "fixed statistics",
                compiled=kind == "compiled",
            )
    print(json.dumps(results))
