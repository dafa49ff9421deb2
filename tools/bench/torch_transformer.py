"""The paper's base Transformer from PyTorch's own layers, as a peer for the training step."""

import torch
from torch import nn


class BaseTransformer(nn.Module):
    """Ids (batch, length), as both source and target -> logits (batch, length, 37,000)."""

    def __init__(self) -> None:
        super().__init__()
        self.blocks, self.table = nn.Transformer(batch_first=True), nn.Embedding(37_000, 512)
        for module in self.blocks.modules():
            # The paper drops nothing inside the attention or the feed-forward network.
            if isinstance(module, nn.MultiheadAttention):
                module.dropout = 0.0
            elif hasattr(module, "linear1"):
                module.dropout.p = 0.0

    def forward(self, ids: torch.Tensor) -> torch.Tensor:
        tokens = self.table(ids)
        causal = self.blocks.generate_square_subsequent_mask(ids.shape[1], ids.device, tokens.dtype)
        outputs = self.blocks(tokens, tokens, tgt_mask=causal, tgt_is_causal=True)
        return outputs @ self.table.weight.T

    def loss(self, ids: torch.Tensor) -> torch.Tensor:
        logits = self(ids).flatten(0, 1)
        return nn.functional.cross_entropy(logits, ids.flatten(), label_smoothing=0.1)
