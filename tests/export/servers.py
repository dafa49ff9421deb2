"""Starts a model server on loopback, with the flags of saved_models/compose.yaml."""

import base64
import contextlib
import dataclasses
import json
import os
import shutil
import socket
import subprocess
import sys
import time
import urllib.parse
import urllib.request
from pathlib import Path

import pytest
import yaml

from tests.helpers import REPOSITORY

SERVICE = yaml.safe_load((REPOSITORY / "saved_models/compose.yaml").read_text())["services"][
    "serving"
]
STAND_IN = Path(__file__).with_name("stand_in_server.py")
DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


@dataclasses.dataclass
class Server:
    grpc_port: int
    rest_port: int

    def url(self, model):
        return f"http://127.0.0.1:{self.rest_port}/v1/models/{urllib.parse.quote(model)}"

    def predict(self, model, instances, signature="serving_default"):
        request = {"signature_name": signature, "instances": instances}
        content = json.dumps(request, default=lambda x: {"b64": base64.b64encode(x).decode()})
        with DIRECT.open(f"{self.url(model)}:predict", content.encode()) as response:
            return json.load(response)["predictions"]

    def has(self, model):
        with contextlib.suppress(OSError), DIRECT.open(self.url(model), timeout=5) as response:
            return b"AVAILABLE" in response.read()

    def at_its_ports(self, text):
        """A command or a program that was written for the usual ports."""
        text = text.replace("localhost:8500", f"127.0.0.1:{self.grpc_port}")
        return text.replace("localhost:8501", f"127.0.0.1:{self.rest_port}")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def has_image():
    command = ["docker", "image", "inspect", SERVICE["image"]]
    return shutil.which("docker") and not subprocess.run(command, capture_output=True).returncode


def command_for(kind, server, repository, scratch):
    shutil.copy(REPOSITORY / "saved_models/batching.config", repository)
    if kind == "container":
        if not has_image():
            pytest.skip(f"no Docker engine has {SERVICE['image']}")
        ports = (f"-p127.0.0.1:{server.grpc_port}:8500", f"-p127.0.0.1:{server.rest_port}:8501")
        run = [
            "docker",
            "run",
            "--rm",
            "--init",
            "--pull=never",
            *ports,
            f"-v{repository}:/models:ro",
        ]
        return [*run, "--entrypoint", SERVICE["entrypoint"], SERVICE["image"], *SERVICE["command"]]

    program = {
        "this TensorFlow": [sys.executable, STAND_IN],
        "TensorFlow 2.20": [os.environ.get("SERVING_PYTHON"), STAND_IN],
        "binary": [shutil.which("tensorflow_model_server")],
    }[kind]
    if program[0] is None:
        pytest.skip(f"no {kind} for the model server is installed")
    config = (repository / "models.config").read_text().replace('"/models/', f'"{repository}/')
    (scratch / "models.config").write_text(config)
    own = {"8500": server.grpc_port, "8501": server.rest_port}
    own |= {"/models/models.config": scratch / "models.config"}
    own |= {"/models/batching.config": repository / "batching.config"}
    flags = (flag.split("=") for flag in SERVICE["command"])
    return [*program, *(f"{name}={own.get(value, value)}" for name, value in flags)]


@contextlib.contextmanager
def serving(kind, repository, scratch):
    server, log = Server(free_port(), free_port()), scratch / "server.log"
    command = command_for(kind, server, repository, scratch)
    names = [path.name for path in repository.iterdir() if path.is_dir()]
    with (
        log.open("w") as output,
        subprocess.Popen(command, stdout=output, stderr=output) as process,
    ):
        try:
            deadline = time.monotonic() + 300
            while not all(map(server.has, names)):
                assert process.poll() is None and time.monotonic() < deadline, log.read_text()
                time.sleep(0.2)
            yield server
        finally:
            process.terminate()
