"""The parts every model is built from. They use `keras.ops` only and run on any backend."""

from keras_transformers.layers.attention import KeyValueCache, MultiHeadAttention
from keras_transformers.layers.blocks import DecoderBlock, DecoderCache, EncoderBlock
from keras_transformers.layers.deformable_attention import MultiScaleDeformableAttention
from keras_transformers.layers.dot_product import scaled_dot_product_attention
from keras_transformers.layers.feed_forward import FeedForward
from keras_transformers.layers.normalization import GroupNorm, LayerNorm, RMSNorm
from keras_transformers.layers.patch_embedding import PatchEmbedding
from keras_transformers.layers.positions import PositionalEncoding
from keras_transformers.layers.residual import StochasticDepth
from keras_transformers.layers.restricted_attention import RestrictedSelfAttention
from keras_transformers.layers.stacks import Decoder, Encoder
from keras_transformers.layers.token_embedding import TokenEmbedding

__all__ = [
    "Decoder",
    "DecoderBlock",
    "DecoderCache",
    "Encoder",
    "EncoderBlock",
    "FeedForward",
    "GroupNorm",
    "KeyValueCache",
    "LayerNorm",
    "MultiHeadAttention",
    "MultiScaleDeformableAttention",
    "PatchEmbedding",
    "PositionalEncoding",
    "RMSNorm",
    "RestrictedSelfAttention",
    "StochasticDepth",
    "TokenEmbedding",
    "scaled_dot_product_attention",
]
