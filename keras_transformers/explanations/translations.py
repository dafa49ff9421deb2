"""A translation's encoder, decoder and cross attention."""

import numpy as np
import tensorflow as tf

from keras_transformers.data.translation import shifted_right
from keras_transformers.errors import UserError
from keras_transformers.explanations.explanation import Explanation
from keras_transformers.explanations.recording import Attention, listening
from keras_transformers.models import Ensemble
from keras_transformers.plots.links import links_page
from keras_transformers.runtimes.runtime import first_row
from keras_transformers.tasks import Translation
from keras_transformers.tasks.task import Tensors


def explain_translation(
    task: Translation, name: str, raw: bytes, inputs: Tensors, threshold: float | None
) -> Explanation:
    """The model reads its own translation once more, whole, which the search never does."""
    if isinstance(task.model, Ensemble):
        raise UserError("An ensemble has no attention of its own. Explain each of its models.")
    vocabulary, special = task.vocabulary, task.vocabulary.special
    source = inputs["source_ids"][inputs["source_ids"] != special.pad].numpy()
    if not len(source):
        raise UserError(f"{name} is blank, so there is nothing to explain.")
    found = task.network(inputs)
    result = task.result(name, raw, first_row(task.postprocess(found)), threshold)
    written = found["target_ids"][0, 0, : found["lengths"][0, 0]].numpy()

    # Whatever the model is like, the three kinds differ in shape once the two lengths do.
    padded = source
    if len(source) == len(written) < task.decoding.max_length:
        padded = np.pad(source, (0, 1), constant_values=special.pad)
    elif len(source) == len(written):
        written = written[:-1]
    read = shifted_right(tf.constant(written[None]), special.start)
    layers: list[Attention] = []
    with listening(task.model, layers.append):
        task.forward(task.as_inputs((tf.constant(padded[None]), read)))

    arrays = {}
    called, own = (len(padded), len(written)), (len(source), len(written))
    for kind, (queries, keys) in {"encoder": (0, 0), "decoder": (1, 1), "cross": (1, 0)}.items():
        shape = called[queries], called[keys]
        weights = [layer.weights for layer in layers if layer.weights.shape[1:] == shape]
        if len({len(heads) for heads in weights}) > 1:
            raise UserError(f"The {kind} attention's layers must all have as many heads.")
        if weights:
            arrays[kind] = np.stack(weights)[..., : own[queries], : own[keys]]
    pieces = {"source": vocabulary.pieces_of(source), "target": vocabulary.pieces_of(written)}
    page = links_page(result["input"], result["text"], pieces["source"], pieces["target"], arrays)
    return Explanation(result, arrays | {k: np.array(x) for k, x in pieces.items()}, page)
