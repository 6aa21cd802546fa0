"""A picture that is drawn again whenever one of its sliders moves."""

import base64
import html
import warnings
from collections.abc import Callable, Mapping
from typing import Any, Generic, NamedTuple, TypeVar

from visionops.support import extras

_Value = TypeVar("_Value")


class Slider(NamedTuple):
    """A slider of whole numbers if its step is one. Two positions make it a range."""

    label: str
    position: float | tuple[float, float]
    lowest: float
    highest: float
    step: float = 1


class Picture(NamedTuple):
    """What is shown for one position of the sliders."""

    jpeg: bytes
    caption: str


class Sliders(Generic[_Value]):
    """Sliders above a picture. A viewer that runs no widgets, as GitHub's, shows the picture alone.

    `value` is what the sliders now describe, and `controls` holds their widgets by name.
    """

    def __init__(
        self,
        sliders: Mapping[str, Slider],
        value_for: Callable[..., _Value],
        draw: Callable[[_Value], Picture],
        while_dragging: bool,
    ) -> None:
        """`value_for` gets the positions of the sliders that have been moved."""
        self._value_for, self._draw = value_for, draw
        self._moved: dict[str, Any] = {}
        self.value = value_for()
        self._picture = draw(self.value)
        self.controls: dict[str, Any] = {}
        try:
            widgets = extras.require("ipywidgets", "jupyter", "a slider")
        except ImportError as error:
            warnings.warn(f"only the picture is shown, since {error}", stacklevel=3)
            self.widget = None
            return
        for name, slider in sliders.items():
            self.controls[name] = _control(widgets, slider, while_dragging)
            self.controls[name].observe(lambda change, name=name: self._move(name, change.new), "value")
        self._image = widgets.Image(value=self._picture.jpeg, format="jpeg", layout={"align_self": "flex-start"})
        self._caption = widgets.HTML(html.escape(self._picture.caption))
        self.widget = widgets.VBox([*self.controls.values(), self._caption, self._image])

    def __repr__(self) -> str:
        return self._picture.caption

    def _repr_mimebundle_(self, **options: Any) -> dict[str, Any]:
        live = self.widget._repr_mimebundle_(**options) if self.widget else {}
        return {**live, "text/plain": repr(self), "image/jpeg": base64.b64encode(self._picture.jpeg).decode()}

    def _move(self, name: str, position: Any) -> None:
        self._moved[name] = position
        try:
            value = self._value_for(**self._moved)
            self.value, self._picture = value, self._draw(value)
        except ValueError as error:  # Jupyter would put it in a log that few people open
            self._caption.value = f"<b>{html.escape(str(error))}</b>"
            return
        self._image.value, self._caption.value = self._picture.jpeg, html.escape(self._picture.caption)


def _control(widgets: Any, slider: Slider, while_dragging: bool) -> Any:
    is_range = isinstance(slider.position, tuple)
    kind = widgets.IntRangeSlider if is_range else widgets.IntSlider if slider.step == 1 else widgets.FloatSlider
    return kind(
        value=slider.position,
        min=slider.lowest,
        max=slider.highest,
        step=slider.step,
        description=slider.label,
        continuous_update=while_dragging,
        layout={"width": "32em", "max_width": "95%"},
    )
