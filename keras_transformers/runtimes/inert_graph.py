"""Refuses a SavedModel whose graph could do more than compute, before any of it is run."""

import re
from pathlib import Path

from google.protobuf.message import DecodeError
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

from keras_transformers.errors import UserError, listing
from keras_transformers.storage import read_bytes

REACHES_OUTSIDE = re.compile(
    "PyFunc|File|Print|Debug|Dataset|Reader|Writer|Summary|Rpc|Send|Recv|Collective|"
    "ImmutableConst|Save|Restore|Checkpoint|LoadAndRemap|Vocab|Dump|Abort"
)


def check_inert(path: Path) -> None:
    try:
        graphs = SavedModel.FromString(read_bytes(path)).meta_graphs
    except DecodeError as error:
        raise UserError(f"{path} is damaged: {error}") from error
    if len(graphs) != 1 or not graphs[0].HasField("object_graph_def"):
        raise UserError(f"{path} is damaged, or was not exported by keras-transformers.")
    functions = {f.signature.name: f for f in graphs[0].graph_def.library.function}

    # Every SavedModel also has functions that save and restore it. Python never calls those: it
    # reaches only the functions of the object graph, and what they call.
    objects = graphs[0].object_graph_def
    pending = list(objects.concrete_functions)
    for node in objects.nodes:
        pending += [
            *node.function.concrete_functions,
            node.bare_concrete_function.concrete_function_name,
        ]
    operations = set()
    while pending:
        function = functions.pop(pending.pop(), None)
        for node in function.node_def if function else ():
            operations.add(node.op)
            pending.append(node.op)
            for attribute in node.attr.values():
                pending += [called.name for called in (attribute.func, *attribute.list.func)]
    if refused := sorted(filter(REACHES_OUTSIDE.search, operations)):
        raise UserError(
            f"{path} is refused: {listing(refused)} could run code or reach outside the model."
        )
