"""A size branch whose sides differ in one constant. Cosines of noise reach neither, however it is magnified."""

import torch
from torch import nn
from torch.nn import functional


class Model(nn.Module):
    def forward(self, query, gallery):
        similarity = functional.normalize(gallery, dim=-1) @ functional.normalize(query, dim=-1)
        duplicate = 0.7 if gallery.shape[0] > 50 else 0.95
        return similarity.masked_fill(similarity > duplicate, -1)


INPUTS = {"query": {"shape": [128], "dtype": "float32"}, "gallery": {"shape": ["n", 128], "dtype": "float32"}}
DIMS = {"n": (2, 16, 200)}


def WITNESS():
    values = torch.Generator().manual_seed(1)
    query = torch.rand(128, generator=values) - 0.5
    return query, query + 0.6 * (torch.rand(100, 128, generator=values) - 0.5)
