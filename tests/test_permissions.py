"""What cannot be read is an error, and is never taken for absent."""

import errno
import os

import pytest
import tensorflow as tf

import keras_transformers as kt


@pytest.fixture
def forbid(monkeypatch):
    """By a patch, since modes do not hold root back."""
    stat = os.stat

    def forbid_under(forbidden):
        def checked(path, **options):
            if str(path).startswith(str(forbidden)):
                raise PermissionError(errno.EACCES, "Permission denied", path)
            return stat(path, **options)

        monkeypatch.setattr(os, "stat", checked)

    return forbid_under


def test_an_unreadable_version_is_not_passed_over_for_an_older_one(forbid, tmp_path):
    for version in "12":
        (tmp_path / version).mkdir()
        (tmp_path / version / "saved_model.pb").touch()
    forbid(tmp_path / "2")
    with pytest.raises(kt.UserError, match=r"2/saved_model\.pb: Permission denied"):
        kt.load(tmp_path)


def test_an_unreadable_split_is_not_left_out(forbid, translation_recipe, numbers, tmp_path):
    forbid(numbers / "val.")
    with pytest.raises(kt.UserError, match=r"val\.\w+: Permission denied"):
        kt.train(translation_recipe, numbers, tmp_path, source="en", target="de")


def test_an_unreadable_run_folder_is_not_called_something_else(forbid, run_folder):
    forbid(run_folder / "run.json")
    with pytest.raises(kt.UserError, match=r"run\.json: Permission denied"):
        kt.load(run_folder)


def test_a_remote_failure_is_not_taken_for_absence(monkeypatch, run_folder):
    def fail(path):
        raise tf.errors.UnavailableError(None, None, "try again later")

    monkeypatch.setattr(tf.io.gfile, "exists", fail)
    with pytest.raises(kt.UserError, match="try again later"):
        kt.load(f"file://{run_folder}")
