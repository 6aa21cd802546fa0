"""The arguments that name a data set."""

from pathlib import Path
from typing import Annotated

import typer

DatasetPath = Annotated[
    Path,
    typer.Argument(
        metavar="DATASET", help="A folder or file of COCO, Pascal VOC, YOLO, CVAT, LabelMe or imglab labels."
    ),
]
Categories = Annotated[
    list[str] | None,
    typer.Option("--category", help="A class, by name or number; repeat it for several. Default: all."),
]
ClassName = Annotated[str | None, typer.Option(metavar="NAME", help="Take all boxes for one class of this name.")]
Split = Annotated[str | None, typer.Option(help="The split of a data set that has several.")]
ImageFolder = Annotated[Path | None, typer.Option(metavar="DIR", help="The images, if not in a usual place.")]
