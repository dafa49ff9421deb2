import sys

import pytest

from tests.helpers import run_python

PROGRAM = """
import resource
import keras_transformers
import tensorflow as tf

def faults():
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    tf.fill([2**24], 1.0)
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before

print(faults(), faults())
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it is Linux that maps large blocks anew")
def test_a_large_tensor_reuses_the_memory_of_the_last():
    first, second = map(int, run_python("-c", PROGRAM).stdout.split())
    assert second < first / 4
