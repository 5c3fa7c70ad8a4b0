"""`cxr-train`'s default recipe for a CPU, in timm: python timm_job.py DATA.npz float32|bfloat16

It has the same folds, frozen layers, cached views, schedule and weight averaging, and prints its AUROCs.
It starts from decoded images, and neither calibrates, nor builds a final network, nor writes a report.
"""

import copy
import json
import sys

import numpy as np
import torch
from timm_gpu import augment_images, compute_mean_auroc
from timm_step import Bottleneck
from torch.nn import functional

FIRST_TRAINED, EPOCH_COUNT, BATCH_SIZE, VIEW_COUNT, STEPS_PER_AVERAGE = 9, 5, 16, 5, 16
data = {name: torch.from_numpy(array) for name, array in np.load(sys.argv[1]).items()}
findings, diagnoses = data["findings"].float(), data["diagnoses"].long()
counts = torch.bincount(diagnoses[diagnoses >= 0])
class_weights = 0.15 * counts**-0.5 * counts.sum() / (counts**0.5).sum()
autocast = torch.autocast("cpu", enabled=sys.argv[2] == "bfloat16")

torch.manual_seed(0)
initial = Bottleneck(
    findings.shape[1], len(counts), pretrained=True, first_block=FIRST_TRAINED, drop_path=0.2, dropout=0.3
).to(memory_format=torch.channels_last)
initial.findings.weight.data.zero_()
initial.findings.bias.data.copy_(findings.mean(0).logit(1e-4))


@torch.no_grad()
@autocast
def apply_frozen(images):
    pixels = ((images[:, None] / 255 - 0.449) / 0.226).expand(-1, 3, -1, -1)
    return initial.frozen.eval()(pixels.contiguous(memory_format=torch.channels_last)).half()


@torch.no_grad()
@autocast
def predict_logits(model, rows):
    model.eval()
    return torch.cat([torch.cat(model(views[0, part].float()), 1) for part in rows.split(BATCH_SIZE)]).float()


def train_fold(train, validation):
    model, average = copy.deepcopy(initial), torch.optim.swa_utils.AveragedModel(initial, use_buffers=True)
    rates = {model.trained: 1e-3, model.findings: 1.5e-3, model.diagnosis: 1e-4}
    groups = [{"params": part.parameters(), "lr": rate} for part, rate in rates.items()]
    optimiser = torch.optim.Adam(groups, betas=(0.9, 0.99), fused=True)
    epoch_steps = len(train) // BATCH_SIZE
    total = EPOCH_COUNT * epoch_steps
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimiser, lambda step: min(1, (step + 1) / total / 0.1, (1 - step / total) / 0.9)
    )
    for epoch in range(EPOCH_COUNT):
        model.train()
        batches = train[torch.randperm(len(train))].split(BATCH_SIZE)[:epoch_steps]
        for step, rows in enumerate(batches, epoch * epoch_steps):
            inputs = views[(rows + epoch) % VIEW_COUNT, rows].float()
            with autocast:
                logits, class_logits = model(inputs.contiguous(memory_format=torch.channels_last))
            losses = functional.cross_entropy(
                class_logits.float(), diagnoses[rows], class_weights, ignore_index=-1, reduction="none"
            )
            loss = functional.binary_cross_entropy_with_logits(logits.float(), findings[rows])
            optimiser.zero_grad()
            (loss + losses.mean() / len(counts)).backward()
            optimiser.step()
            schedule.step()
            if 2 * step >= total and (total - 1 - step) % STEPS_PER_AVERAGE == 0:
                average.update_parameters(model)
        predict_logits(model, validation)
    return average.module


views = torch.stack([
    torch.cat([apply_frozen(augment_images(part) if view else part) for part in data["images"].split(4)])
    for view in range(VIEW_COUNT)
])  # fmt: skip
folds = range(sum(name.startswith("train_") for name in data))
models = (train_fold(data[f"train_{fold}"], data[f"validation_{fold}"]) for fold in folds)
logits = torch.cat([predict_logits(model, data[f"test_{fold}"]) for fold, model in enumerate(models)])
test = torch.cat([data[f"test_{fold}"] for fold in folds])
finding_logits, class_logits = logits.split([findings.shape[1], len(counts)], 1)
known = diagnoses[test] >= 0
scores = {
    "finding_auroc": compute_mean_auroc(findings[test], finding_logits),
    "diagnosis_auroc": compute_mean_auroc(
        functional.one_hot(diagnoses[test][known]), class_logits.softmax(1)[known]
    ),
}
print(json.dumps(scores))
