from pathlib import Path

import pytest
import tensorflow as tf

from keras_transformers.runtimes.precision import hardware_gains_from_bfloat16


@pytest.mark.parametrize(
    ("flags", "gains"),
    [("avx2 avx512f", False), ("avx512f avx512_bf16 vaes", True), ("amx_bf16", True)],
)
def test_a_cpu_gains_only_with_bfloat16_instructions(monkeypatch, flags, gains):
    monkeypatch.setattr(tf.config, "get_visible_devices", lambda kind: [])
    monkeypatch.setattr(Path, "is_file", lambda path: True)
    monkeypatch.setattr(Path, "read_text", lambda path: f"flags\t: {flags}\n")
    assert hardware_gains_from_bfloat16() == gains


@pytest.mark.parametrize(("capability", "gains"), [((7, 5), False), ((8, 0), True)])
def test_a_gpu_gains_from_compute_capability_8(monkeypatch, capability, gains):
    monkeypatch.setattr(tf.config, "get_visible_devices", lambda kind: ["a GPU"])
    details = {"compute_capability": capability}
    monkeypatch.setattr(tf.config.experimental, "get_device_details", lambda device: details)
    assert hardware_gains_from_bfloat16() == gains
