import pytest

from buildsys.project.file_queries import FileQueries, WhichFiles
from toolchains.samples.select import SAMPLE_SUFFIXES, Selection


@pytest.mark.parametrize(
    "new", ["set/labels/val/a.txt", "set/masks/val/a.png", "set/images/val/a.txt", "set/images/empty class/.keep"]
)
def test_a_label_that_appears_changes_the_answer(project, new):
    project.write("set/images/val/a.jpg", "")
    look = WhichFiles.of(Selection("validation", ("set/images",)), SAMPLE_SUFFIXES)
    before = FileQueries(project.root).answer(look, lambda path: None)
    project.write("set/unrelated.txt", "")
    assert FileQueries(project.root).answer(look, lambda path: None) == before
    project.write(new, "")
    assert FileQueries(project.root).answer(look, lambda path: None) != before


@pytest.mark.parametrize(("link", "new"), [("set/labels/a.txt", "far"), ("set/images/class", "far/.keep")])
def test_a_link_that_gets_its_target_changes_the_answer(project, link, new):
    project.write("set/images/a.jpg", "")
    (project / "set/labels").mkdir()
    (project / link).symlink_to(project / "far")
    look = WhichFiles.of(Selection("validation", ("set/images",)), SAMPLE_SUFFIXES)
    before = FileQueries(project.root).answer(look, lambda path: None)
    project.write(new, "")
    assert FileQueries(project.root).answer(look, lambda path: None) != before
