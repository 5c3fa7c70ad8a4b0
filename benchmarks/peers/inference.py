"""One EfficientNet-B0 in float32: python inference.py SIZE DIRECTORY ENGINE [IMAGE_OR_DIRECTORY]

The engine "export" writes the network into DIRECTORY. The others decode and predict one image at a time on
each core, and only timm imports torch. Without a path they take 256 decoded images. A row is printed for each
image and, last, the seconds after start-up.
"""

import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from PIL import Image

SIZE, DECODED_COUNT, CORE_COUNT = int(sys.argv[1]), 256, os.process_cpu_count()


def create_network():
    import timm
    import torch

    network = timm.create_model("efficientnet_b0", in_chans=1, num_classes=14)
    return torch.nn.Sequential(network, torch.nn.Sigmoid()).to(memory_format=torch.channels_last)


def export_network(directory):
    import torch

    network = create_network()
    # Untrained activations shrink to subnormal numbers, which would slow this side down unfairly.
    for module in network.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 1.0
    network(torch.randn(4, 1, SIZE, SIZE))
    torch.save(network.state_dict(), directory / "network.pt")
    torch.onnx.export(network.eval(), (torch.randn(1, 1, SIZE, SIZE),), directory / "network.onnx")


def load_timm(directory):
    import torch

    torch.set_num_threads(1)
    network = create_network()
    network.load_state_dict(torch.load(directory / "network.pt"))
    network.eval()
    return torch.inference_mode()(lambda pixels: network(torch.from_numpy(pixels)).numpy())


def load_onnxruntime(directory):
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(directory / "network.onnx", options)
    return lambda pixels: session.run(None, {session.get_inputs()[0].name: pixels})[0]


def load_openvino(directory):
    import threading

    # Without its telemetry package, OpenVINO reports nothing.
    sys.modules["openvino_telemetry"] = None
    import openvino

    settings = {"PERFORMANCE_HINT": "THROUGHPUT", "INFERENCE_PRECISION_HINT": "f32"}
    settings |= {"NUM_STREAMS": CORE_COUNT, "CACHE_DIR": str(directory / "openvino")}
    model, local = (
        openvino.Core().compile_model(directory / "network.onnx", "CPU", settings),
        threading.local(),
    )

    def predict(pixels):
        if not hasattr(local, "request"):
            local.request = model.create_infer_request()
        local.request.start_async([pixels])
        local.request.wait()
        return local.request.get_output_tensor().data.copy()

    return predict


def decode_file(path):
    if path.suffix == ".dcm":
        import pydicom

        file = pydicom.dcmread(path)
        values = pydicom.pixels.apply_voi_lut(pydicom.pixels.apply_modality_lut(file.pixel_array, file), file)
        gray = ((values - values.min()) * (255 / np.ptp(values))).astype(np.uint8)
        image = Image.fromarray(255 - gray if file.PhotometricInterpretation == "MONOCHROME1" else gray)
    else:
        image = Image.open(path).convert("L")
    return np.asarray(image.resize((SIZE, SIZE), Image.Resampling.BICUBIC, reducing_gap=3))


def main(directory, engine, path=None):
    if engine == "export":
        return export_network(Path(directory))
    loaders = {"timm": load_timm, "ONNX Runtime": load_onnxruntime, "OpenVINO": load_openvino}
    predict = loaders[engine](Path(directory))

    def predict_item(item):
        pixels = decode_file(item) if path else item
        return predict(((pixels[None, None] - np.float32(114.5)) / np.float32(57.6)).astype(np.float32))[0]

    if path:
        items = sorted(Path(path).iterdir()) if Path(path).is_dir() else [Path(path)]
    else:
        items = np.random.default_rng(0).integers(256, size=(DECODED_COUNT, SIZE, SIZE), dtype=np.uint8)
    with ThreadPoolExecutor(CORE_COUNT) as executor:
        if not path:
            predict_item(items[0])
            list(executor.map(predict_item, items[:32]))
        start = time.perf_counter()
        # OpenVINO can deadlock if two threads make their first calls at once.
        print(predict_item(items[0]).tolist())
        for row in executor.map(predict_item, items[1:]):
            print(row.tolist())
    return print(time.perf_counter() - start)


if __name__ == "__main__":
    main(*sys.argv[2:])
