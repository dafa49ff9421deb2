"""t5-small at beam 4, from text to text, through each of our interfaces and through the peers."""

import json
import operator
import random
import statistics

import sacrebleu
from contest import SHARED_DATA
from racing import OUR_FLOATS, OUR_STEP, PEER_STEP, PYTORCH, Track

NEWS = SHARED_DATA / "wmt-newstest" / "en-de" / "newstest2014"
USUAL = PYTORCH[0]
FASTEST = ["CTranslate2 int8, 1 thread", "CTranslate2 int8, 2 workers"]
# Each group's range of words a sentence, and its number of sentences.
GROUPS = {"short": (1, 10, 4), "middling": (15, 22, 4), "long": (35, 50, 2), "any": (1, 40, 32)}
CASES = [("short", 1), ("middling", 1), ("long", 1), ("any", 32)]


def lines(language: str) -> list[str]:
    return NEWS.with_suffix(f".{language}").read_text("utf-8").removesuffix("\n").split("\n")


def write_inputs(track: Track) -> None:
    groups = {"file": lines("en")}
    for name, (least, most, count) in GROUPS.items():
        fitting = [line for line in groups["file"] if least <= len(line.split()) <= most]
        groups[name] = random.Random(0).sample(fitting, count)
    (track.folder / "inputs.json").write_text(json.dumps(groups))


def run(track: Track, peaks: dict[str, float]) -> None:
    write_inputs(track)
    names = [*PYTORCH, *FASTEST, *OUR_FLOATS, ".tflite int8"]
    answers = {name: track.answers(name) for name in names}
    if not track.rounds:
        return

    table = track.race(names, CASES)
    table.add_share_of_peak(3, track.stored(USUAL, "operations"), peaks)
    table.extras["as float32"] = {
        name: f"{statistics.fmean(map(operator.eq, texts, answers[USUAL], strict=True)):.2f}"
        for name, texts in answers.items()
    }
    table.show("t5-small, ms")
    table.show_target(".tflite int8", FASTEST, 2.0, CASES[:3])
    table.show_float_targets(CASES)

    whole = [("file", len(lines("en")))]
    once = Track(track.script, track.folder, track.pythons, rounds=1)
    table = once.race([FASTEST[-1], ".tflite int8"], whole)
    table.extras["BLEU"] = {
        name: f"{sacrebleu.corpus_bleu(track.stored(name, 'file'), [lines('de')]).score:.2f}"
        for name in table.times
    }
    table.show("newstest2014, ms")
    table.show_target(".tflite int8", FASTEST[-1:], 1.3, whole)


def run_training(track: Track) -> None:
    write_inputs(track)
    cases = [("train", 64)]
    table = track.race([PEER_STEP, OUR_STEP], cases)
    table.show("A step of the base Transformer, ms")
    table.show_target(OUR_STEP, [PEER_STEP], 1.0, cases)
