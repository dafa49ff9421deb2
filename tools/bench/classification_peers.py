"""The peers' contestants in classification, which run in the peers' environment."""

import json
from pathlib import Path

import torch
from image_worker import VIT, Work, arguments, serve
from PIL import Image
from torch_step import autocast_step
from transformers import AutoImageProcessor, ViTForImageClassification

PROCESSOR = AutoImageProcessor.from_pretrained(VIT)


def pixels_of(paths: list[Path]) -> torch.Tensor:
    images = [Image.open(path).convert("RGB") for path in paths]
    return PROCESSOR(images, return_tensors="pt").pixel_values


def prepare(folder: Path) -> None:
    """ONNX Runtime's advice for transformers: fuse the graph, then quantise it dynamically."""
    import onnx
    import openvino_peer
    from onnxruntime.quantization import quantize_dynamic
    from onnxruntime.transformers.optimizer import optimize_model

    model = ViTForImageClassification.from_pretrained(VIT, attn_implementation="eager").eval()
    torch.onnx.export(
        model,
        (torch.zeros(2, 3, 224, 224),),
        folder / "plain.onnx",
        input_names=["pixels"],
        dynamic_axes={"pixels": {0: "batch"}},
        opset_version=17,
        dynamo=False,
    )
    fused = optimize_model(str(folder / "plain.onnx"), "vit", num_heads=12, hidden_size=768)
    fused.save_model_to_file(str(folder / "fused.onnx"))
    for name in ("plain", "fused"):
        quantize_dynamic(
            folder / f"{name}.onnx",
            folder / f"{name}-int8.onnx",
            op_types_to_quantize=["MatMul", "Gemm", "Attention"],
            per_channel=True,
            extra_options={"DefaultTensorType": onnx.TensorProto.FLOAT},
        )
    others = json.loads((folder / "calibration.json").read_text())
    fused_attention = ViTForImageClassification.from_pretrained(VIT)
    openvino_peer.write(fused_attention, [pixels_of([path]) for path in others], folder)


def inference(contestant: str, folder: Path) -> dict[str, Work]:
    if contestant.startswith("ONNX"):
        import onnxruntime

        name = "fused" if "fused" in contestant else "plain"
        session = onnxruntime.InferenceSession(folder / f"{name}-int8.onnx")

        def logits(pixels):
            return session.run(None, {"pixels": pixels.numpy()})[0]
    elif contestant.startswith("OpenVINO"):
        import openvino_peer

        logits = openvino_peer.compiled(contestant, folder)
    else:
        dtype = torch.bfloat16 if "bfloat16" in contestant else torch.float32
        model = ViTForImageClassification.from_pretrained(VIT, dtype=dtype).eval()

        @torch.inference_mode()
        def logits(pixels):
            return model(pixels.to(dtype)).logits

    def network(paths):
        pixels = pixels_of(paths)
        return lambda: logits(pixels)

    return {"network": network, "files": lambda paths: lambda: logits(pixels_of(paths)).argmax(1)}


def training() -> dict[str, Work]:
    model = ViTForImageClassification.from_pretrained(VIT).train()
    optimizer = torch.optim.AdamW(model.parameters(), 1e-5, fused=True)

    def train(paths):
        pixels, labels = pixels_of(paths), torch.arange(len(paths))
        return autocast_step(model, optimizer, lambda: model(pixels, labels=labels).loss, 1.0)

    return {"train": train}


if __name__ == "__main__":
    contestant, folder, images = arguments()
    if contestant == "prepare":
        prepare(folder)
    else:
        serve(training() if "autocast" in contestant else inference(contestant, folder), images)
