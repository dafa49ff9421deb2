"""The commands: a thin shell over the Python interface, which loads only when one of them runs."""

import gc
import json
import os
import re
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

import keras_transformers as kt
from keras_transformers.errors import FolderTakenError, UserError
from keras_transformers.quiet import log
from keras_transformers.strict_yaml import parse_yaml
from keras_transformers.training.folder_names import default_folders

app = typer.Typer(
    help="Train, evaluate, explain, export and run Transformer models.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

MODEL_HELP = "A hub id, a checkpoint folder, a run folder, an exported SavedModel or a .tflite."
Model = Annotated[str, typer.Argument(metavar="MODEL", help=MODEL_HELP)]
Data = Annotated[Path, typer.Option(help="The data set's folder, or a TSV file.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
LabelMap = Annotated[
    Path | None, typer.Option(help="A JSON object from the data's classes to the model's labels.")
]
Threshold = Annotated[float | None, typer.Option(min=0, max=1, help="Leave out what scores lower.")]
Source = Annotated[str | None, typer.Option(metavar="LANGUAGE", help="Translate from this.")]
Target = Annotated[str | None, typer.Option(metavar="LANGUAGE", help="Translate into this.")]
Beam = Annotated[int | None, typer.Option(min=1, help="Beam width; 1 is greedy. Defaults to 4.")]
NBest = Annotated[int | None, typer.Option(min=1, help="Give this many translations, scored.")]
LengthPenalty = Annotated[
    float | None, typer.Option(min=0, help="Higher values favour longer translations.")
]
Ensemble = Annotated[
    list[str] | None, typer.Option(metavar="MODEL", help="Translate together with this model.")
]
Whole = Annotated[
    bool | None, typer.Option("--whole", help="Segment each image in one piece, not in windows.")
]
Scales = Annotated[
    str | None, typer.Option(metavar="0.75,1,1.25", help="Segment at these scales, and average.")
]
SkipBad = Annotated[
    bool, typer.Option("--skip-bad-files", help="Leave out, and count, the examples that are bad.")
]
Ignore = Annotated[
    int | None, typer.Option(min=0, help="The value in the masks that is not learnt or scored.")
]
MergeTokens = Annotated[
    float | None,
    typer.Option(metavar="SHARE", help="Merge this share of a ViT's tokens, for speed."),
]
Flip = Annotated[bool | None, typer.Option("--flip", help="Segment the mirror image too.")]


def _load(model: str, ensemble: list[str] | None, **options: Any) -> kt.Predictor:
    if options.get("scales") is not None:
        options["scales"] = options["scales"].split(",")
    # All that loading makes lasts as long as the command, so none of it is searched for garbage.
    gc.disable()
    try:
        return kt.load([model, *(ensemble or [])], **options)
    finally:
        gc.freeze()
        gc.enable()


def complain(error: object) -> None:
    print(f"error: {error}", file=sys.stderr)


def _report(values: dict[str, Any], as_json: bool) -> None:
    if as_json:
        print(json.dumps(values))
        return
    for name, value in values.items():
        if isinstance(value, dict):
            print(f"{name}:")
            _report({f"  {key}": each for key, each in value.items()}, as_json)
        else:
            print(f"{name}: {value:.4g}" if isinstance(value, float) else f"{name}: {value}")


@app.command()
def predict(
    model: Model,
    inputs: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="INPUT...",
            help="Images, folders or globs; or files with a sentence a line, - for standard input.",
        ),
    ] = None,
    text: Annotated[list[str] | None, typer.Option(help="A sentence to translate.")] = None,
    as_json: AsJson = False,
    threshold: Threshold = None,
    out: Annotated[Path | None, typer.Option(help="A folder for pictures and masks.")] = None,
    source: Source = None,
    target: Target = None,
    beam: Beam = None,
    length_penalty: LengthPenalty = None,
    ensemble: Ensemble = None,
    n_best: NBest = None,
    whole: Whole = None,
    scales: Scales = None,
    flip: Flip = None,
    merge_tokens: MergeTokens = None,
) -> None:
    """Print one line for each input. A bad input is reported and the rest are still done."""
    if not (inputs or text):
        raise UserError("Give an INPUT, or a sentence with --text.")
    predictor = _load(
        model,
        ensemble,
        source=source,
        target=target,
        beam_size=beam,
        length_penalty=length_penalty,
        n_best=n_best,
        whole=whole,
        scales=scales,
        flip=flip,
        merge_tokens=merge_tokens,
    )
    task, failed = predictor.task, False
    given = task.command_line_inputs(inputs or [], text or [])
    for result in predictor.predict_each(given, threshold, out, is_only_call=True):
        if isinstance(result, UserError):
            complain(result)
            failed = True
            if task.keeps_lines_aligned:
                print(json.dumps({"error": str(result)}) if as_json else "")
        else:
            # A mask that was not written to a file is an array, and prints as null.
            line = json.dumps(result, default=lambda _: None)
            print(line if as_json else task.format_result(result))
    if failed:
        raise typer.Exit(2)


@app.command()
def explain(
    model: Model,
    out: Annotated[
        Path, typer.Option(help="A page (.html), a picture (.png, .jpg) or the arrays (.npz).")
    ],
    input: Annotated[
        str | None, typer.Argument(metavar="INPUT", help="An image, or a file with one sentence.")
    ] = None,
    text: Annotated[str | None, typer.Option(help="A sentence to translate.")] = None,
    threshold: Threshold = None,
    source: Source = None,
    target: Target = None,
    beam: Beam = None,
    whole: Whole = None,
) -> None:
    """Show what a model attends to, and print its result."""
    if (input is None) == (text is None):
        raise UserError("Give one INPUT, or one sentence with --text.")
    if input and out.exists() and Path(input).exists() and out.samefile(input):
        raise UserError(f"--out would replace the input, {input}. Choose another.")
    predictor = _load(model, None, source=source, target=target, beam_size=beam, whole=whole)
    names, texts = ([] if each is None else [each] for each in (input, text))
    explanation = predictor.explain(predictor.task.command_line_inputs(names, texts), threshold)
    explanation.save(out)
    print(predictor.task.format_result(explanation.result))


@app.command()
def evaluate(
    model: Model,
    data: Data,
    split: Annotated[str | None, typer.Option(help="Defaults to the validation split.")] = None,
    label_map: LabelMap = None,
    as_json: AsJson = False,
    source: Source = None,
    target: Target = None,
    beam: Beam = None,
    length_penalty: LengthPenalty = None,
    ensemble: Ensemble = None,
    whole: Whole = None,
    scales: Scales = None,
    flip: Flip = None,
    merge_tokens: MergeTokens = None,
    ignore: Ignore = None,
    skip_bad_files: SkipBad = False,
) -> None:
    """Score a model on labelled data."""
    predictor = _load(
        model,
        ensemble,
        source=source,
        target=target,
        beam_size=beam,
        length_penalty=length_penalty,
        whole=whole,
        scales=scales,
        flip=flip,
        merge_tokens=merge_tokens,
        ignore=ignore,
    )
    _report(predictor.evaluate(data, split, label_map, skip_bad_files=skip_bad_files), as_json)


@app.command()
def train(
    recipe: Annotated[
        str, typer.Argument(metavar="RECIPE", help="A YAML file, or a name from `list`.")
    ],
    data: Data,
    out: Annotated[
        str | None, typer.Option(help="The run folder. Defaults to a new one under runs/.")
    ] = None,
    start_from: Annotated[
        str | None, typer.Option("--from", metavar="MODEL", help="Start from this model.")
    ] = None,
    minutes: Annotated[float | None, typer.Option(help="Fit the schedule to this time.")] = None,
    changes: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="Change a value: training.batch_size=8."),
    ] = None,
    source: Source = None,
    target: Target = None,
    skip_bad_files: SkipBad = False,
) -> None:
    """Train by a recipe, and print the run folder. The same command again resumes."""
    if out is None and os.environ.get("TF_CONFIG"):
        raise UserError("With TF_CONFIG, give --out: a folder that all the workers share.")
    options: dict[str, Any] = {
        "start_from": start_from,
        "source": source,
        "target": target,
        "minutes": minutes,
        "overrides": dict(map(_key_and_value, changes or [])),
        "skip_bad_files": skip_bad_files,
    }
    *unfinished, folder = [out] if out else default_folders(recipe)
    for earlier in unfinished:
        try:
            kt.train(recipe, data, earlier, **options)
        except FolderTakenError as reason:
            log.info("Not resuming there: %s", reason)
        else:
            print(earlier)
            return
    kt.train(recipe, data, folder, **options)
    print(folder)


@app.command()
def pack(
    task: Annotated[
        str,
        typer.Argument(
            metavar="TASK", help="classification, detection, segmentation or translation."
        ),
    ],
    data: Data,
    out: Annotated[Path, typer.Option(help="A new folder, which then serves as --data.")],
    source: Source = None,
    target: Target = None,
    ignore: Ignore = None,
    skip_bad_files: SkipBad = False,
    as_json: AsJson = False,
) -> None:
    """Check a data set, write it as sharded TFRecords, and print each split's size."""
    options = {"source": source, "target": target, "ignore": ignore}
    _report(kt.pack(task, data, out, skip_bad_files=skip_bad_files, **options), as_json)


def _key_and_value(change: str) -> tuple[str, Any]:
    key, equals, value = change.partition("=")
    if not equals:
        raise UserError(f"--set takes KEY=VALUE, such as training.batch_size=8; got {change!r}.")
    return key.strip(), parse_yaml(value, f"--set {change}")


@app.command()
def export(
    model: Model,
    out: Annotated[
        Path, typer.Option(help="A folder for numbered SavedModels, or a .tflite file.")
    ],
    format: Annotated[
        str | None, typer.Option(help="saved-model or litert. By default, --out decides.")
    ] = None,
    precision: Annotated[
        str | None,
        typer.Option(help="float32; bfloat16 for a SavedModel; float16 or int8 for LiteRT."),
    ] = None,
    device: Annotated[
        str | None,
        typer.Option("--for", metavar="cpu|gpu|npu", help="What the .tflite is to run on."),
    ] = None,
    data: Annotated[
        Path | None, typer.Option(help="Check on this data, and compare scores.")
    ] = None,
    label_map: LabelMap = None,
    max_drop: Annotated[
        float | None,
        typer.Option(help="The most that the score may fall: 0.01, 0.015 AP or 0.5 BLEU."),
    ] = None,
    size: Annotated[
        str | None, typer.Option(metavar="HxW", help="The network's input size.")
    ] = None,
    batch: Annotated[
        int | None, typer.Option(help="A .tflite's batch size. Defaults to 1.")
    ] = None,
    xla: Annotated[
        bool, typer.Option("--xla", help="Compile; the server must enable XLA.")
    ] = False,
    as_json: AsJson = False,
    source: Source = None,
    target: Target = None,
    beam: Beam = None,
    length_penalty: LengthPenalty = None,
    ensemble: Ensemble = None,
    n_best: NBest = None,
    max_length: Annotated[
        int | None, typer.Option(help="The most tokens in a sentence. Defaults to the model's.")
    ] = None,
    threshold: Threshold = None,
    whole: Whole = None,
    scales: Scales = None,
    flip: Flip = None,
    merge_tokens: MergeTokens = None,
    skip_bad_files: SkipBad = False,
) -> None:
    """Write a SavedModel or a .tflite, if it agrees with the model."""
    sides = None if size is None else _height_and_width(size)
    predictor = _load(
        model,
        ensemble,
        source=source,
        target=target,
        beam_size=beam,
        length_penalty=length_penalty,
        n_best=n_best,
        max_length=max_length,
        min_score=threshold,
        whole=whole,
        scales=scales,
        flip=flip,
    )
    report = predictor.export(
        out,
        format,
        precision,
        device=device,
        data=data,
        label_map=label_map,
        max_drop=max_drop,
        size=sides,
        merge_tokens=merge_tokens,
        batch_size=batch,
        xla=xla,
        skip_bad_files=skip_bad_files,
    )
    _report(report, as_json)


def _height_and_width(size: str) -> tuple[int, int]:
    if not (match := re.fullmatch(r"(\d+)(?:x(\d+))?", size.lower())):
        raise UserError(f"--size takes a height and a width, such as 224x320; got {size!r}.")
    return int(match[1]), int(match[2] or match[1])


@app.command()
def benchmark(
    model: Model,
    batch: Annotated[int, typer.Option(min=1, help="Inputs in a batch.")] = 1,
    as_json: AsJson = False,
    source: Source = None,
    target: Target = None,
    beam: Beam = None,
) -> None:
    """Time a model on this machine."""
    _report(kt.load(model, source=source, target=target, beam_size=beam).benchmark(batch), as_json)


@app.command("list")
def list_names() -> None:
    """List the presets and recipes."""
    print("Presets:", *kt.list_presets(), sep="\n  ")
    recipes = kt.list_recipes()
    width = max(map(len, recipes))
    print("Recipes:", *(f"{name:{width}}  {about}" for name, about in recipes.items()), sep="\n  ")
