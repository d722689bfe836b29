"""The state of an unfinished training run, and its file."""

from dataclasses import dataclass, field
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from ugvseg.files import write_atomically


@dataclass
class TrainingState:
    network: nn.Module
    optimizer: torch.optim.Optimizer
    step: int = 0
    """The number of completed steps."""
    averages: dict[str, Tensor] = field(default_factory=dict)
    """The running mean of each trained parameter. Empty until averaging starts."""


def save_checkpoint(state: TrainingState, path: Path) -> None:
    tensors = {"step": torch.tensor(state.step)}
    tensors |= {f"network/{name}": value for name, value in state.network.state_dict().items()}
    tensors |= {f"average/{name}": value for name, value in state.averages.items()}
    for index, moments in state.optimizer.state_dict()["state"].items():
        tensors |= {f"optimizer/{index}/{name}": value for name, value in moments.items()}
    with write_atomically(path) as temporary_path:
        save_file({name: value.contiguous() for name, value in tensors.items()}, temporary_path)


def restore_checkpoint(state: TrainingState, path: Path) -> None:
    tensors = load_file(path)
    parameters = [parameter for group in state.optimizer.param_groups for parameter in group["params"]]
    optimizer_state = state.optimizer.state_dict()
    weights = {}
    for key, value in tensors.items():
        match key.split("/"):
            case ["network", name]:
                weights[name] = value
            case ["average", name]:
                state.averages[name] = value.to(parameters[0].device)
            case ["optimizer", index, name]:
                # The fused optimizer needs each moment in the memory layout of its parameter.
                moment = torch.empty_like(parameters[int(index)]).copy_(value) if value.ndim else value
                optimizer_state["state"].setdefault(int(index), {})[name] = moment
    state.network.load_state_dict(weights)
    state.optimizer.load_state_dict(optimizer_state)
    state.step = int(tensors["step"])
