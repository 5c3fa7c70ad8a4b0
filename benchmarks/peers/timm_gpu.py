"""timm's EfficientNet-B0 on a GPU, in bfloat16, with each whole step replayed as one CUDA graph.

    python timm_gpu.py step compiled|eager BATCH batch|fixed
    python timm_gpu.py inference compiled|eager IMAGE_COUNT
    python timm_gpu.py train compiled|eager DATA.npz WEIGHTS|random EPOCHS

`step` and `inference` print "ready" after compiling, wait for a line on standard input, and then print their
seconds. `train` cross-validates with the recipe of `cxr-train` and prints its AUROCs. The training data stays
on the device, and the host synchronises only when it needs a result.
"""

import copy
import json
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import timm
import torch
from torch import Tensor, nn
from torch.nn import functional

ON_GPU = torch.cuda.is_available()  # On a CPU the script runs without graphs, for debugging.
DEVICE = "cuda" if ON_GPU else "cpu"
TRAINING_BATCH_SIZE, INFERENCE_BATCH_SIZE = 32, 128
STEPS_PER_SYNCHRONISATION, STEPS_PER_AVERAGE = 64, 16
torch.backends.cudnn.benchmark = True
torch.set_float32_matmul_precision("high")


class Bottleneck(nn.Module):
    """The encoder, the finding layer and the diagnosis head."""

    def __init__(self, finding_count: int, class_count: int, weights: str = "random", drop_path: float = 0):
        super().__init__()
        self.encoder = timm.create_model("efficientnet_b0", num_classes=0, drop_path_rate=drop_path)
        if weights != "random":
            self.encoder.load_state_dict(timm.models.load_state_dict(weights), strict=False)
        self.dropout = nn.Dropout(0.3)
        self.findings = nn.Linear(1280, finding_count)
        hidden = [layer for width in (finding_count, 64, 64) for layer in (nn.Linear(width, 64), nn.ReLU())]
        self.diagnosis = nn.Sequential(*hidden, nn.Linear(64, class_count))
        self.to(DEVICE, memory_format=torch.channels_last)

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Map [batch, 224, 224] in 0..255 to finding logits and diagnosis logits."""
        pixels = ((images[:, None] / 255 - 0.449) / 0.226).expand(-1, 3, -1, -1)
        with torch.autocast(DEVICE, torch.bfloat16, ON_GPU, cache_enabled=False):
            features = self.encoder(pixels.contiguous(memory_format=torch.channels_last))
            logits = self.findings(self.dropout(features))
            return logits.float(), self.diagnosis(logits.sigmoid()).float()


def compute_loss(
    model: nn.Module, images: Tensor, findings: Tensor, diagnoses: Tensor, class_weights: Tensor
) -> Tensor:
    finding_logits, diagnosis_logits = model(images)
    diagnosis_loss = functional.cross_entropy(
        diagnosis_logits, diagnoses, class_weights, ignore_index=-1, reduction="none"
    )
    finding_loss = functional.binary_cross_entropy_with_logits(finding_logits, findings)
    return finding_loss + diagnosis_loss.mean() / len(class_weights)


def capture_graph(function: Callable[[], Any]) -> Callable[[], Any]:
    """Warm `function` up and return a function that replays its kernels."""
    if not ON_GPU:
        return function
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        for _ in range(3):
            function()
    torch.cuda.current_stream().wait_stream(stream)
    with torch.cuda.graph(graph):
        function()
    return graph.replay


def make_predictor(model: Bottleneck, compiled: bool) -> Callable[[Tensor], Tensor]:
    """Return a function from images to the concatenated logits of `model`, which is in evaluation mode."""
    network = torch.compile(model) if compiled else model
    batch = torch.zeros(INFERENCE_BATCH_SIZE, 224, 224, dtype=torch.uint8, device=DEVICE)
    outputs = {}

    @torch.no_grad()
    def run_network() -> None:
        outputs["logits"] = torch.cat(network(batch), 1)

    replay = capture_graph(run_network)

    def predict(images: Tensor) -> Tensor:
        parts = []
        for part in images.split(INFERENCE_BATCH_SIZE):
            batch[: len(part)].copy_(part, non_blocking=True)
            replay()
            parts.append(outputs["logits"][: len(part)].clone())
        return torch.cat(parts).cpu()

    return predict


def time_on_request(function: Callable[[], Any]) -> float:
    """Wait until the caller grants the GPU, and return the median seconds of `function`."""
    function()
    print("ready", flush=True)
    sys.stdin.readline()
    seconds = []
    for _ in range(4):
        start = time.perf_counter()
        function()
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds[1:])


def time_step(compiled: bool, batch_size: str, batch_norm: str) -> float:
    model, count = Bottleneck(13, 3).train(batch_norm == "batch"), int(batch_size)
    images = torch.randint(256, (count, 224, 224), dtype=torch.uint8, device=DEVICE)
    findings = torch.randint(2, (count, 13), device=DEVICE).float()
    diagnoses, class_weights = torch.randint(3, (count,), device=DEVICE), torch.ones(3, device=DEVICE)
    optimiser = torch.optim.Adam(model.parameters(), 1e-4, fused=True, capturable=ON_GPU)
    loss_function = torch.compile(compute_loss) if compiled else compute_loss

    def run_step() -> None:
        optimiser.zero_grad()
        loss_function(model, images, findings, diagnoses, class_weights).backward()
        optimiser.step()

    replay = capture_graph(run_step)

    def run_steps() -> None:
        for _ in range(STEPS_PER_SYNCHRONISATION):
            replay()
        model.findings.bias.cpu()

    return time_on_request(run_steps) / STEPS_PER_SYNCHRONISATION


def time_inference(compiled: bool, image_count: str) -> float:
    predict = make_predictor(Bottleneck(13, 3).eval(), compiled)
    images = torch.randint(256, (int(image_count), 224, 224), dtype=torch.uint8, pin_memory=ON_GPU)
    return time_on_request(lambda: predict(images))


def augment_images(images: Tensor) -> Tensor:
    """Zoom by up to 1.25, shift and mirror."""
    uniform = torch.rand(4, len(images), device=DEVICE)
    extent, mirror, zero = 0.8 + 0.2 * uniform[0], (uniform[1] - 0.5).sign(), torch.zeros_like(uniform[0])
    across, down = 1.6 * (uniform[2:] - 0.5) * (1 - extent)
    affine = torch.stack([extent * mirror, zero, across, zero, extent, down], 1).view(-1, 2, 3)
    grid = functional.affine_grid(affine, [len(images), 1, 224, 224], align_corners=False)
    return functional.grid_sample(images[:, None].float(), grid, align_corners=False)[:, 0]


def cross_validate(compiled: bool, data_path: str, weights: str, epoch_count: str) -> dict[str, float]:
    """One captured step serves all folds. Validation is not compiled, which would cost more than it saves."""
    data = {name: torch.from_numpy(array).to(DEVICE) for name, array in np.load(data_path).items()}
    images, findings, diagnoses = data["images"], data["findings"].float(), data["diagnoses"].long()
    counts = torch.bincount(diagnoses[diagnoses >= 0])
    class_weights = 0.15 * counts**-0.5 * counts.sum() / (counts**0.5).sum()
    torch.manual_seed(0)
    model = Bottleneck(findings.shape[1], len(counts), weights, drop_path=0.2)
    model.findings.weight.data.zero_()
    model.findings.bias.data.copy_(findings.mean(0).logit(1e-4))
    initial_state, evaluated = copy.deepcopy(model.state_dict()), copy.deepcopy(model).eval()
    peak_rates = torch.tensor([1e-3, 1.5e-3, 1e-4], device=DEVICE)
    rates, rows = peak_rates.clone(), torch.arange(TRAINING_BATCH_SIZE, device=DEVICE)
    parts = zip((model.encoder, model.findings, model.diagnosis), rates, strict=True)
    groups = [{"params": part.parameters(), "lr": rate} for part, rate in parts]
    optimiser = torch.optim.Adam(groups, betas=(0.9, 0.99), fused=True, capturable=ON_GPU)
    loss_function = torch.compile(compute_loss) if compiled else compute_loss

    def run_step() -> None:
        optimiser.zero_grad()
        batch = augment_images(images[rows]), findings[rows], diagnoses[rows]
        loss_function(model, *batch, class_weights).backward()
        optimiser.step()

    replay, predict = capture_graph(run_step), make_predictor(evaluated, compiled=False)
    current, target = (
        [tensor for tensor in network.state_dict().values() if tensor.is_floating_point()]
        for network in (model, evaluated)
    )
    logits = torch.zeros(len(images), findings.shape[1] + len(counts))
    for fold in range(sum(name.startswith("train_") for name in data)):
        train, validation, test = (data[f"{part}_{fold}"] for part in ("train", "validation", "test"))
        model.load_state_dict(initial_state)
        for state in optimiser.state.values():
            torch._foreach_zero_(list(state.values()))
        average, average_count = [tensor.clone() for tensor in current], 0
        steps_per_epoch = len(train) // TRAINING_BATCH_SIZE
        step_count = int(epoch_count) * steps_per_epoch
        for step in range(step_count):
            if step % steps_per_epoch == 0:
                batches = train[torch.randperm(len(train), device=DEVICE)].split(TRAINING_BATCH_SIZE)
            rows.copy_(batches[step % steps_per_epoch])
            fraction = min(1, (step + 1) / step_count / 0.1, (1 - step / step_count) / 0.9)
            torch.mul(peak_rates, fraction, out=rates)
            replay()
            if 2 * step >= step_count and (step_count - 1 - step) % STEPS_PER_AVERAGE == 0:
                average_count += 1
                torch._foreach_lerp_(average, current, 1 / average_count)
            if (step + 1) % steps_per_epoch == 0:
                torch._foreach_copy_(target, current)
                predict(images[validation])
        torch._foreach_copy_(target, average)
        logits[test.cpu()] = predict(images[test])

    finding_logits, diagnosis_logits = logits.split([findings.shape[1], len(counts)], 1)
    known = diagnoses.cpu() >= 0
    classes = functional.one_hot(diagnoses.cpu()[known])
    return {
        "finding_auroc": compute_mean_auroc(findings.cpu(), finding_logits),
        "diagnosis_auroc": compute_mean_auroc(classes, diagnosis_logits.softmax(1)[known]),
    }


def compute_mean_auroc(labels: Tensor, scores: Tensor) -> float:
    """The mean over columns, without the second that importing scikit-learn would add to the peer's time."""
    columns = zip(labels.T == 1, scores.T, strict=True)
    differences = (score[positive, None] - score[~positive] for positive, score in columns)
    return float(torch.stack([(difference.sign().mean() + 1) / 2 for difference in differences]).nanmean())


if __name__ == "__main__":
    task = {"step": time_step, "inference": time_inference, "train": cross_validate}[sys.argv[1]]
    print(json.dumps(task(sys.argv[2] == "compiled", *sys.argv[3:])))
