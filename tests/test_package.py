import configparser
import doctest
import importlib
import pkgutil

import keras

import keras_transformers as kt
from tests.helpers import REPOSITORY, run_python

MODULES = [m.name for m in pkgutil.walk_packages(kt.__path__, "keras_transformers.")]


def test_setup_cfg_lists_every_package():
    config = configparser.ConfigParser()
    config.read(REPOSITORY / "setup.cfg")
    found = (REPOSITORY / "keras_transformers").rglob("__init__.py")
    expected = {".".join(path.parent.relative_to(REPOSITORY).parts) for path in found}
    assert set(config["options"]["packages"].split()) == expected | {"keras_transformers.pipelines"}


def test_importing_is_lazy():
    process = run_python("-c", "import sys, keras_transformers; print('keras' in sys.modules)")
    assert process.stdout == "False\n"


def test_docstring_examples():
    names = {"keras": keras, **vars(kt.models), **vars(kt.layers)}
    modules = [importlib.import_module(name) for name in MODULES if not name.endswith("__main__")]
    results = [doctest.testmod(module, extraglobs=names) for module in modules]
    assert sum(result.failed for result in results) == 0
    assert sum(result.attempted for result in results) > 20
