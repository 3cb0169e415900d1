"""A run's encoder as a plain torch module, and as a file that torch alone can load."""

import copy
import io
from pathlib import Path

import torch
from torch import Tensor, nn

from ivae_da.errors import UserError
from ivae_da.models.representation import Representation
from ivae_da.system.files import write_bytes


class Encoder(nn.Module):
    """From float images (N, C, H, W) in [0, 1], or vectors in their own units, to the delivered latents."""

    def __init__(self, representation: Representation) -> None:
        super().__init__()
        own = copy.deepcopy(representation)
        self.scaling, self.model, self.axes = own.scaling, own.model, own.axes
        for tensor in self.state_dict(keep_vars=True).values():  # torch.export wants each in plain memory of its own
            tensor.data = tensor.data.clone(memory_format=torch.contiguous_format)
        self.eval()

    def train(self, mode: bool = True) -> "Encoder":
        """The model's own training mode stops some gradients, which only its own loss wants."""
        super().train(mode)
        self.model.eval()
        return self

    def forward(self, items: Tensor) -> Tensor:
        return self.axes(self.model.encode(self.scaling(items)))


def export(representation: Representation, path: Path) -> Path:
    if path.suffix != ".pt2":
        raise UserError(f"{path} must end in .pt2, which is the only name that torch.export.load takes")
    example, batch = torch.zeros(2, *representation.shape), torch.export.Dim.DYNAMIC
    program = torch.export.export(Encoder(representation), (example,), dynamic_shapes=({0: batch},))
    for node in list(
        program.graph.find_nodes(op="call_function", target=torch.ops.aten._assert_tensor_metadata.default)
    ):
        program.graph.erase_node(node)  # it would insist on the CPU
    for node in program.graph.nodes:
        node.meta.pop("stack_trace", None)  # it holds paths of this machine
    program.graph_module.recompile()
    buffer = io.BytesIO()
    torch.export.save(program, buffer)
    write_bytes(path, buffer.getvalue())
    return path
