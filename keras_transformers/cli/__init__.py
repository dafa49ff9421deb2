"""The `keras-transformers` command."""

import sys

from keras_transformers.cli.commands import app, complain
from keras_transformers.errors import UserError


def main() -> None:
    try:
        app(prog_name="keras-transformers")
    except UserError as error:
        complain(error)
        sys.exit(2)
