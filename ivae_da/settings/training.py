"""The settings of training, which every model shares."""

import re
from dataclasses import dataclass

from ivae_da.errors import UserError
from ivae_da.settings.fields import Record, setting


def parse_part(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"(\d+)/(\d+)", text)
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise UserError(f"part {text!r} is not valid; write 1/2 for the first of two parts")
    return int(match[1]), int(match[2])


@dataclass(frozen=True, kw_only=True)
class TrainingSettings(Record):
    """The budget is either `steps` or `minutes`."""

    seed: int = setting("seed of the weights, batches and views", 0, least=0)
    steps: int | None = setting("train for this many steps", None, least=0)
    minutes: float | None = setting("train for this long, in place of --steps", None, least=0)
    part: str | None = setting("train on one of several disjoint parts, as in 1/2", None)
    policy: str = setting("paper, affine, none, or terms as in rotate=-20:20,translate=0.15")
    batch_size: int = setting("views in a step, over all processes", least=1)
    views: int = setting("views of each data point in a step", 1, least=1)
    learning_rate: float = setting("the peak learning rate", least=1e-12)
    weight_decay: float = setting("AdamW's decay of the weight matrices", 0.0, least=0)
    schedule: str = setting("linear decay, or a tenth of the rate for the second half", "linear", ("linear", "step"))
    device: str = setting("auto, cpu, cuda, cuda:N or mps", "auto")
    amp: bool = setting("run the networks in bfloat16", False)
    compile: bool = setting("compile the networks of the training step with torch.compile", False)

    def __post_init__(self) -> None:
        super().__post_init__()
        if (self.steps is None) == (self.minutes is None):
            raise UserError("give steps or minutes, not both")
        if self.batch_size % self.views:
            raise UserError(f"--batch-size {self.batch_size} must be a multiple of --views {self.views}")
        if self.part is not None:
            parse_part(self.part)
