"""Readers, decoding and augmentation, in TensorFlow ops for tf.data and for serving."""
