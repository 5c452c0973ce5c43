"""Follows the "Fix:" of a failure to the letter, as a user would who knows nothing else."""

import re

import tomlkit

_VALUE = r'\[(?:"(?:[^"\\]|\\.)*"(?:, )?)*\]|"[^"]*"|true|false|\d+'
_FIX = re.compile(rf"Fix: (\w+) = ({_VALUE})(?: in \[([\w.-]+)\])?(?: with (\w+) = ({_VALUE}))?")
_MOST_ROUNDS = 3


def apply(project, message, recipe):
    """Writes the setting with which the message's first fix starts."""
    found = _FIX.match(message[message.index("Fix: ") :])
    assert found, f"the fix is no line for the recipe:\n{message}"
    key, value, place, second_key, second_value = found.groups()
    table = document = tomlkit.parse((project / recipe).read_text())
    for name in place.split(".") if place else ():
        table.setdefault(name, {})
        table = table[name]
    table[key] = tomlkit.value(value)
    if second_key:
        table[second_key] = tomlkit.value(second_value)
    project.write(recipe, tomlkit.dumps(document))


def _kind(message):
    return re.sub(r"-?\d[\d.]*", "", message.partition("\n")[0])


def follow(project):
    """Builds the project's one recipe, and applies fixes until it passes. Gives the messages that it has met."""
    (recipe,) = (project / "recipes").glob("*.toml")
    met = {}
    for _ in range(_MOST_ROUNDS + 1):
        process = project.start()
        printed = process.communicate()[0]
        assert "Traceback" not in printed, printed
        if not process.returncode:
            return list(met.values())
        for failure in project.last_run()["failures"]:
            target, message = failure["task"].split(":")[2:3], failure["message"]
            assert (*target, _kind(message)) not in met, f"the failure has come back:\n{message}"
            met[*target, _kind(message)] = message
            apply(project, message, recipe)
    raise AssertionError(f"it still fails:\n{printed}")
