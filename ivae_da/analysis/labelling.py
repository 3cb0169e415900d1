"""Give every item a label, from a few that the user has named."""

import re
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from torch import Tensor

from ivae_da.analysis.kinds import Kinds, kinds_from_labels
from ivae_da.analysis.likeness import Likeness
from ivae_da.data.dataset import Dataset
from ivae_da.errors import in_prose
from ivae_da.figures import canvas
from ivae_da.figures.examples import captioned_figure
from ivae_da.files import PICTURE, csv_bytes, write_result
from ivae_da.identify import intervals
from ivae_da.identify.few_shot import predict
from ivae_da.models.base import Model

SUGGESTIONS = 12  # items that are offered for naming next


class Labelling:
    """Every item's label, as a few named examples suggest it. Print it for the labels' shares and their accuracy.

    Attributes:
        rows: Each item's row in the data, shaped (N,). Excluded items are left out.
        labels: Each item's label, shaped (N,). It is "" for an item that is unlike all the examples.
        confidence: The chance (N,) that each label is right. It is 1 for an example, and NaN without a label.
        accuracy: The share of the examples that get their own label when they are left out. It is None if no label has
            two examples.
        next_rows: The rows that it would help most to name next, from the most useful.
    """

    rows: Tensor
    labels: np.ndarray
    confidence: np.ndarray
    accuracy: float | None
    next_rows: Tensor

    def __init__(self, model: Model, data: Dataset, examples: dict[int, str]) -> None:
        """`examples` has the label of each named row."""
        self.data = data
        self.rows = data.rows()
        self.examples = dict(sorted(examples.items()))
        self._likeness = Likeness.of(model, data)

        place_of_row = {row: place for place, row in enumerate(self.rows.tolist())}
        places = np.array([place_of_row[row] for row in self.examples])
        names, classes = np.unique(np.array(list(self.examples.values()), object), return_inverse=True)
        predicted = predict(self._likeness.points.numpy(), places, classes, SUGGESTIONS)
        self.labels = np.where(predicted.is_unlike, "", names[predicted.classes])
        self.confidence = np.where(predicted.is_unlike, np.nan, predicted.confidence)
        self.accuracy = float(predicted.hits.mean()) if len(predicted.hits) else None
        self.next_rows = self.rows[predicted.most_useful]
        self._tested = len(predicted.hits)
        self._next_places = predicted.most_useful

    def __repr__(self) -> str:
        return f"<Labelling of {len(self.rows):,} items, from {len(self.examples):,} examples>"

    def __str__(self) -> str:
        counts = Counter(self.labels.tolist())
        unlabelled = counts.pop("", 0)
        shares = in_prose([f"{label} ({count / len(self.rows):.0%})" for label, count in counts.most_common()])
        sentences = [f"From {len(self.examples):,} examples, the {len(self.rows):,} items are labelled {shares}."]
        if unlabelled:
            sentences.append(f"No label is given to {unlabelled:,} of them, for being unlike all the examples.")
        if self.accuracy is None:
            sentences.append("No label has two examples, so the accuracy is unknown, and the confidence is a guess.")
        else:
            low, high = intervals.of_share(self.accuracy, self._tested)
            sentences.append(
                f"When examples are left out, {self.accuracy:.0%} of them get their own label (95% interval {low:.0%} "
                f"to {high:.0%}). That holds for the other items only if the examples are no clearer than they are."
            )
        if len(self.next_rows):
            names = [self.data.item_name(row) for row in self.next_rows.tolist()]
            sentences.append(f"\nIt would help most to name these next: {', '.join(names)}")
        return " ".join(sentences)

    @property
    def table(self) -> pd.DataFrame:
        """The `row`, `file`, `label` and `confidence` of every row of the data, followed by its metadata."""
        count = len(self.data)
        labelled = pd.DataFrame({"label": self.labels, "confidence": self.confidence.round(4)}, self.rows.numpy())
        table = labelled.reindex(range(count)).fillna({"label": ""})  # so that the table serves as --metadata
        table.insert(0, "file", self.data.file_names or "")
        table.insert(0, "row", range(count))
        metadata = {f"metadata_{name}" if name in table else name: cells for name, cells in self.data.metadata.items()}
        return pd.concat([table, pd.DataFrame(metadata, table.index)], axis=1)

    def as_kinds(self) -> Kinds:
        """Return kinds that follow these labels and bear their names."""
        likeness = self._likeness
        return kinds_from_labels(self.labels, likeness.z, likeness.matrix, likeness.points.numpy(), self.data)

    def figures(self) -> dict[str, Figure]:
        """Return the sheet of the items to name next, if there are any."""
        if not len(self.next_rows):
            return {}
        names = [self.data.item_name(row) for row in self.next_rows.tolist()]
        captions = [
            f"{label}? ({confidence:.0%})" if label else "unlike all the examples"
            for label, confidence in zip(self.labels[self._next_places], self.confidence[self._next_places])
        ]
        items = self.data.items(self.next_rows)
        return {"next": captioned_figure(items, names, captions, "The items that it would help most to name next")}

    def save(self, path: str | Path, image_format: str = "png") -> list[Path]:
        """Write the table to a .csv file, and beside it the sheet of the items to name next. Return the paths."""
        path = Path(path)
        sheets = {f"{path.stem}-{name}": figure for name, figure in self.figures().items()}
        files = {path.name: csv_bytes(self.table)} | canvas.rendered(sheets, image_format)
        return write_result(path.parent, files, rf"{re.escape(path.name)}|{re.escape(path.stem)}-next{PICTURE}")
