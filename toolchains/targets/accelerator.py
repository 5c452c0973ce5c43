"""A target's `[accelerator]` table. The built-in rule sets are in `rules/`."""

from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, WithJsonSchema

from toolchains.options import Table

RULE_SETS = Path(__file__).with_name("rules")


def _condition(text: str) -> str:
    from toolchains.placement import conditions  # only a project with rules of its own pays for the import

    conditions.parse(text)
    return text


def _operators(text: str) -> str:
    from toolchains.formats.tflite.schema import OPERATORS
    from toolchains.placement.conditions import require_known

    for name in text.split():
        if name.isupper() or name.upper() in OPERATORS:  # any other is a custom operator's
            require_known(name, OPERATORS)
    return text


def _words(value: Any) -> Any:
    text = " ".join(map(str, value)) if isinstance(value, list) else value
    return text.replace(",", " ") if isinstance(text, str) else text


def _rule_set(name: str) -> str:
    if not (RULE_SETS / f"{name}.toml").is_file():
        known = ", ".join(sorted(path.stem for path in RULE_SETS.glob("*.toml")))
        raise ValueError(f'has the unknown name "{name}". Use any of: {known}')
    return name


Operators = Annotated[
    str,
    AfterValidator(_operators),
    BeforeValidator(_words),
    WithJsonSchema({"type": ["string", "array"], "items": {"type": "string"}}),
]


class Rule(Table):
    ops: Operators = Field("", description="The operators that it is about. By default, all.")
    other_than: Operators = Field("", description="Or all but these.")
    when: Annotated[str, AfterValidator(_condition)] = Field("True", description="The condition, about one node.")
    effect: Literal["warning", "cpu", "no-delegate", "wrong", "no-load"] = Field(
        "cpu", description="What happens where the rule applies."
    )
    reason: str = Field("", description="What the board prints. {op}, {version} and {code} are filled in.")
    verbatim: bool = Field(True, description="False if the reason is not in the board's words.")
    alone: bool = Field(False, description="Where it applies, the delegate makes no other test.")
    fix: str = Field("", description="What to change.")
    source: str = Field("", description="Where the rule comes from.")


class Accelerator(Table):
    name: str = Field("", description="What messages call the delegate. With none, everything runs on the CPU.")
    rule_sets: list[Annotated[str, AfterValidator(_rule_set)]] = Field([], description="Built-in rules, by file.")
    rules: dict[str, Rule] = Field({}, description="More rules. One with a built-in rule's name takes its place.")
    level: int = Field(29, ge=0, description="NNAPI's Android SDK level.")
    named: bool = Field(False, description="The program names its NNAPI accelerator.")
    max_partitions: int = Field(0, ge=0, description="The delegate keeps this many, the largest. 0 is no limit.")
    custom_ops: list[str] = Field([], description="Custom operators that the delegate or the program provides.")
    caveat: str = Field("", description="What the rules cannot know.")

    def plain(self) -> dict[str, Any]:
        """As the rule engine takes it."""
        rules = {name: rule.model_dump(exclude_unset=True) for name, rule in self.rules.items()}
        return self.model_dump() | {"rules": rules}
