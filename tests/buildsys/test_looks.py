import pytest

from buildsys.project.looks import Files, Looks
from toolchains.samples.select import SAMPLE_SUFFIXES, Selection


@pytest.mark.parametrize(
    "new", ["set/labels/val/a.txt", "set/masks/val/a.png", "set/images/val/a.txt", "set/images/empty class/.keep"]
)
def test_a_label_that_appears_changes_the_answer(project, new):
    project.write("set/images/val/a.jpg", "")
    look = Files.of(Selection("validation", ("set/images",)), SAMPLE_SUFFIXES)
    before = Looks(project.root).answer(look, lambda path: None)
    project.write("set/unrelated.txt", "")
    assert Looks(project.root).answer(look, lambda path: None) == before
    project.write(new, "")
    assert Looks(project.root).answer(look, lambda path: None) != before
