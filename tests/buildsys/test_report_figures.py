"""What the report prints and draws for a measurement."""

import re

import pytest

from buildsys.manifest import wording
from buildsys.report import page
from buildsys.report.examples import Example, Prediction


@pytest.mark.parametrize(
    ("name", "value", "bound", "shown"),
    [
        ("top1_agreement", 0.987, 0.95, ("98.7%", "95.0%")),
        ("top1_agreement", 0.9996, 1, ("99.96%", "100.0%")),
        ("top1_agreement", 1, 0.9999, ("100%", "99.99%")),
        ("cosine", 0.99997, 0.99999, ("0.99997", "0.99999")),
        ("sqnr_db", 29.98, 30, ("29.98 dB", "30.0 dB")),
        ("size", 1_000_200, 1_000_000, ("1,000,200 B", "1.00 MB")),
    ],
)
def test_rounding_hides_neither_a_limit_nor_on_which_side_of_it_a_value_is(name, value, bound, shown):
    assert (wording.against(name, value, [bound]), wording.limit(name, bound)) == shown


def test_the_built_models_keypoints_are_drawn_with_rings_where_the_source_has_them():
    source, built = Prediction(keypoints=[(0.25, 0.5)]), Prediction(keypoints=[(0.5, 0.75)])
    example = Example(index=0, label=None, output="y", sqnr_db=9, source=source, built=built, width=64, height=32)
    shown = {"examples": [example], "names": {}, "classes": {}, "precision": "int8", "differ": True}
    pictures = page._templates().get_template("samples.html").render(shown).split("<svg")[1:]
    assert [re.findall(r'<circle (class="wanted" )?cx="(.*?)" cy="(.*?)"', each) for each in pictures] == [
        [("", "80.0", "80.0")],
        [('class="wanted" ', "80.0", "80.0"), ("", "160.0", "120.0")],
    ]
