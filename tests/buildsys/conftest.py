import pytest

from buildsys import cli
from buildsys.project import plan
from buildsys.project.problems import Problems


@pytest.fixture
def here(project, monkeypatch):
    """A project with the files of "digits", as the current folder."""
    project.add_digits()
    monkeypatch.chdir(project.root)
    return project


@pytest.fixture
def modelmake(here, capsys, monkeypatch):
    """Runs the command in this process, and gives all that it printed."""
    monkeypatch.setattr(cli.signal, "signal", lambda *arguments: None)

    def run(*arguments, status=0):
        returned = cli.main(arguments)
        printed = "".join(capsys.readouterr())
        assert returned == status, printed
        return printed

    return run


@pytest.fixture
def variants(here):
    def load(name="digits"):
        problems = Problems()
        loaded = plan.load(here.root, problems)
        assert list(problems) == []
        return {each.name.partition(":")[2]: each for each in loaded.recipes[name].variants}

    return load
