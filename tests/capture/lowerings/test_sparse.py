"""Sparse matrices, wherever a model keeps them."""

import pytest
import torch
from torch import nn

from pth2trt.pipeline.errors import ConversionError
from support.convert import exported, module_of
from support.lowered import Function

pytestmark = pytest.mark.filterwarnings("ignore:Sparse")
EDGES = {"x": ["n", 3], "edges": {"shape": [2, "m"], "dtype": "int64", "range": [0, 3]}}
EDGE_DIMS = {"n": (4, 5, 9), "m": (1, 6, 20)}


class Diffusion(nn.Module):
    def __init__(self):
        super().__init__()
        matrix = torch.rand(6, 6).tril()
        self.register_buffer("buffer", matrix.to_sparse())
        self.weight, self.supports = nn.Parameter(matrix.to_sparse()), [matrix.to_sparse_csr(), matrix.T.to_sparse()]

    def forward(self, x):
        spread = torch.spmm(self.buffer.to(x.device).t(), x) + self.supports[0] @ x + torch.mm(self.supports[1], x)
        return torch.sparse.addmm(spread, self.weight, x, alpha=2), x.T @ self.buffer, x[self.buffer.indices()[0]]


def test_buffers_weights_and_lists_convert_and_are_left_as_they_were():
    model = Diffusion()
    exported(model, {"x": [6, "n"]}, {"n": (2, 3, 9)}).assert_right_at({"n": 7})
    assert [tensor.layout for tensor in model.state_dict().values()] == [torch.sparse_coo] * 2
    assert model.supports[0].layout == torch.sparse_csr


def test_a_large_matrix_takes_room_only_for_its_entries():
    torch.manual_seed(0)
    places = torch.stack([(torch.rand(9000) ** 4 * 5000).long(), torch.randint(5000, (9000,))])
    matrix = torch.sparse_coo_tensor(places, torch.randn(9000), (5000, 5000))
    result = exported(Function(lambda x, matrix: torch.sparse.mm(matrix, x), matrix=matrix), {"x": [5000, 2]})
    result.assert_right_at({})
    assert result.exported.ByteSize() < 1 << 20


def test_a_matrix_may_be_made_from_an_input():
    def neighbours(x, edges):
        matrix = torch.sparse_coo_tensor(edges, torch.ones(edges.shape[1]), (x.shape[0], x.shape[0])).coalesce()
        return torch.sparse.mm(matrix.t(), x), matrix.to_dense()

    exported(module_of(neighbours), EDGES, EDGE_DIMS).assert_right_at({"n": 7, "m": 19})


def test_the_merged_entries_of_such_a_matrix_are_refused():
    def counts(x, edges):
        matrix = torch.sparse_coo_tensor(edges, torch.ones(edges.shape[1]), (4, 4)).coalesce()
        return x * matrix.values().max()

    with pytest.raises(ConversionError, match="`values` of a sparse tensor") as refusal:
        exported(module_of(counts), EDGES, EDGE_DIMS)
    assert "matrix.values()" in refusal.value.diagnostics[0].where.text


def test_a_product_may_name_its_arguments():
    def products(x, matrix):
        return torch.matmul(input=x, other=x.T), x.T.mm(mat2=x), torch.sparse.mm(matrix, x.T)

    result = exported(Function(products, matrix=torch.eye(3).to_sparse()), {"x": ["n", 3]}, {"n": (2, 3, 9)})
    result.assert_right_at({"n": 7})
