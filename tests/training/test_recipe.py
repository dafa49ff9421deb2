import pytest

import keras_transformers as kt
from keras_transformers.models import PRESETS
from keras_transformers.tasks.model_options import new_model
from keras_transformers.training.recipe import load_recipe
from tests.helpers import TINY_RECIPE


@pytest.mark.parametrize("name", kt.list_recipes())
def test_shipped_recipes_are_valid_and_survive_being_written(name, tmp_path):
    recipe = load_recipe(name)
    assert recipe.model.checkpoint or recipe.model.preset
    if recipe.model.preset:
        (family,) = (name for name in PRESETS if recipe.model.preset in PRESETS[name])
        small = {"depth": 1, "width": 96, "hidden_dim": 8}
        small |= {"backbone": "resnet18"} if recipe.task == "detection" else {}
        small = {"backbone": "vit_micro4"} if recipe.task == "segmentation" else small
        assert new_model(family, recipe.model.preset, {**recipe.model.options, **small}).built
    (tmp_path / "copy.yaml").write_text(recipe.to_yaml())
    assert load_recipe(tmp_path / "copy.yaml") == recipe


def test_the_papers_recipe_has_the_papers_numbers():
    recipe = load_recipe("classification/vit_paper_finetune")
    optimizer, training = recipe.optimizer, recipe.training
    assert (optimizer.name, optimizer.learning_rate, optimizer.momentum) == ("sgd", 0.03, 0.9)
    assert (optimizer.clip_norm, optimizer.weight_decay, optimizer.layer_decay) == (1, 0, 1)
    assert (training.batch_size, training.steps, recipe.schedule.warmup_steps) == (512, 20_000, 500)
    assert (recipe.data.image_size, recipe.data.augmentation.crop_area) == ((384, 384), (0.05, 1))


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("optimiser", {}, "unknown key 'optimiser'. Did you mean 'optimizer'"),
        (
            "optimizer.learning_rat",
            1,
            "optimizer: unknown key 'learning_rat'. Did you mean 'learning_rate'",
        ),
        (
            "data.augmentation.mixpu",
            1,
            "data.augmentation: unknown key 'mixpu'. Did you mean 'mixup'",
        ),
        ("training.batch_size", 0, "training.batch_size: .*greater than 0; got 0"),
        ("optimizer.groups", [{"match": "(", "rate_scale": 1}], "not a regular expression"),
        ("task", "clasification", "Did you mean 'classification'"),
        ("model.checkpoint", "a/b", "a checkpoint or a preset"),
        ("task.name", 1, "task is a value"),
        ("format_version", 2, "Upgrade"),
    ],
)
def test_mistakes_are_explained(recipe_file, key, value, message):
    with pytest.raises(kt.UserError, match=message):
        load_recipe(recipe_file, {key: value})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("task: classification\ntask: classification", "task is set twice"),
        ("task: !!python/object/apply:os.getcwd []", "not valid YAML"),
        ("task: [", "not valid YAML"),
        ("", "must hold keys"),
    ],
)
def test_bad_files_are_named(tmp_path, text, message):
    (tmp_path / "mine.yaml").write_text(text)
    with pytest.raises(kt.UserError, match=f"(?s)mine.yaml.*{message}"):
        load_recipe(tmp_path / "mine.yaml")


def test_a_file_saved_on_windows_reads_the_same(tmp_path, recipe_file):
    (tmp_path / "mine.yaml").write_text(TINY_RECIPE, encoding="utf-8-sig", newline="\r\n")
    assert load_recipe(tmp_path / "mine.yaml") == load_recipe(recipe_file)


def test_misspelt_names_get_suggestions():
    with pytest.raises(kt.UserError, match="Did you mean 'classification/vit_finetune'"):
        load_recipe("classification/vit_fintune")
    with pytest.raises(kt.UserError, match="Did you mean 'dropout'"):
        new_model("ViT", "vit_micro4", {"dropuot": 0.1})


@pytest.mark.parametrize(("side", "message"), [(600, "augmentation.scales"), (900, "long_side")])
def test_a_detectors_sizes_must_go_together(side, message):
    with pytest.raises(kt.UserError, match=message):
        load_recipe("detection/deformable_small", {"data.short_side": side})
