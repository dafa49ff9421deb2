"""TensorFlow Serving's folders: a repository of models, each with numbered versions."""

import errno
import glob
import json
import shlex
import urllib.parse
from pathlib import Path

from google.protobuf import text_format
from tensorflow_serving.config.model_server_config_pb2 import ModelServerConfig

from keras_transformers.errors import UserError
from keras_transformers.quiet import log
from keras_transformers.runtimes.saved_model import DESCRIPTION_PATH, version_folders
from keras_transformers.storage import read_text, write_text
from keras_transformers.tasks import Task

CONFIG_FILE = "models.config"
# Where the server's container sees the repository.
MOUNT = "/models"
REST_ADDRESS = "http://localhost:8501"


class ModelFolder:
    """One model's versions. The folder above it is the repository."""

    def __init__(self, path: Path) -> None:
        if (path / "saved_model.pb").exists():
            raise UserError(f"{path} is one version of a model. Export to the folder above it.")
        self._path, self.name = path, path.resolve().name
        self._config_file = path.resolve().parent / CONFIG_FILE
        # A mistake in that file is reported before any work is done.
        self._stored_config()

    def publish(self, draft: Path) -> Path:
        """Makes the folder `draft` the next version, in one step."""
        version = self._renamed(draft)
        try:
            # Another export may write the file at the same moment, so it is read again.
            while self._update_config():
                pass
        except UserError as error:
            log.warning("%s The export itself is whole.", error)
        return version

    def _renamed(self, draft: Path) -> Path:
        while True:
            numbers = [int(folder.name) for folder in version_folders(self._path)]
            try:
                return draft.rename(self._path / str(max(numbers, default=0) + 1))
            except OSError as error:
                # Another export has just taken that number.
                if error.errno not in (errno.ENOTEMPTY, errno.EEXIST):
                    raise

    def _stored_config(self) -> tuple[ModelServerConfig, list[str]]:
        text = read_text(self._config_file) if self._config_file.exists() else ""
        try:
            config = text_format.Parse(text, ModelServerConfig())
        except text_format.ParseError as error:
            raise UserError(
                f"{self._config_file} is not a model server's config: {error}"
            ) from error
        return config, [line[line.index("#") :] for line in text.splitlines() if "#" in line]

    def _update_config(self) -> bool:
        """Lists each export in the repository, and says whether that changed the file."""
        config, comments = self._stored_config()
        before, entries = config.SerializeToString(), config.model_config_list.config
        root, listed = self._config_file.parent, {entry.name for entry in entries}
        for entry in list(entries):
            # The server would wait for ever for a model that was deleted.
            if _mark(entry.name) in comments and not version_folders(root / entry.name):
                log.info("%s is gone, so %s no longer lists it.", entry.name, self._config_file)
                comments.remove(_mark(entry.name))
                entries.remove(entry)
        # pathlib's glob fails if another program removes a folder meanwhile.
        found = glob.glob(f"*/[0-9]*/{DESCRIPTION_PATH}", root_dir=root)  # noqa: PTH207
        exports = {Path(path).parts[0] for path in found}
        for name in sorted(exports - listed):
            if version_folders(root / name):
                comments.append(_mark(name))
                entries.add(name=name, base_path=f"{MOUNT}/{name}", model_platform="tensorflow")
        if is_changed := config.SerializeToString() != before:
            lines = [*dict.fromkeys(comments), text_format.MessageToString(config)]
            write_text(self._config_file, "\n".join(lines))
        return is_changed

    def curl_command(self, version: Path, task: Task) -> str:
        model = f"{urllib.parse.quote(self.name, safe='')}/versions/{version.name}"
        url = shlex.quote(f"{REST_ADDRESS}/v1/models/{model}:predict")
        if not task.input_name.endswith("_bytes"):
            request = json.dumps({"instances": [task.sample_inputs(1)[0].decode()]})
            return f"curl -d {shlex.quote(request)} {url}"
        # Through a pipe, since a photograph is too long for an argument.
        request = """'{"instances": [{"b64": "%s"}]}' "$(base64 < photo.jpg | tr -d '\\n')\""""
        return f"printf {request} | curl -d @- {url}"


def _mark(name: str) -> str:
    """The comment that tells an entry of ours from the user's own, which are never removed."""
    return f"# Added by keras-transformers: {json.dumps(name)}"
