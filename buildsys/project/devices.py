"""`[device.NAME]` in `modelmake.toml`."""

from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from toolchains.options import Table
from toolchains.targets.launch import Variables


def _line(text: str) -> str:
    if not text.strip():
        raise ValueError("is empty")
    if any(ord(character) < 32 for character in text):
        raise ValueError('holds a control character: between double quotes, "\\n" and "\\t" are escapes')
    return text.strip()


def _address(text: str) -> str:
    if text.startswith("-") or " " in text:
        raise ValueError('must be only the board\'s address.\nFix: put options in arguments, as in ["-p", "2222"]')
    return text


def _serial(value: Any) -> Any:
    if value is not True and not isinstance(value, str):
        raise ValueError("must be a serial in quotes, or true for the only device")
    return value if value is True else _address(_line(value))


Line = Annotated[str, AfterValidator(_line)]


class DeviceTable(Table):
    target: Line = Field(description="The target whose variants it runs.")
    ssh: Annotated[Line, AfterValidator(_address)] | None = Field(None, description="USER@HOST, or a Host of yours.")
    adb: Annotated[str | bool | None, BeforeValidator(_serial)] = Field(
        None, description="A serial, or true for the only device."
    )
    arguments: list[Line] = Field([], description='More arguments for ssh or adb, such as ["-p", "2222"].')
    folder: Line | None = Field(None, description="Where jobs go. By default /data/local/tmp, or else /tmp.")
    timeout: int = Field(120, gt=0, description="The seconds after which a run is killed.")
    wait: float = Field(600, ge=0, description="The seconds to wait for someone else's job.")
    runner: Line | None = Field(None, description="The path of the vendor's program, if it is not on PATH.")
    flags: list[Line] = Field([], description="More arguments for that program.")
    python: Line = Field("python3", description="The board's Python, for when that program is not enough.")
    environment: Variables = Field({}, description="Variables for both.")
    tolerance: float | None = Field(
        None, ge=0, description="The error allowed in every output. By default, a package's."
    )

    @model_validator(mode="after")
    def _one_connection(self) -> Self:
        if (self.ssh is None) == (self.adb is None):
            raise ValueError('needs either ssh = "USER@HOST" or adb = "SERIAL", and not both')
        return self
