"""Hands each action on to `calls`, which needs the converter's own Python."""

from toolchains.envs import sdk
from toolchains.vendors.mediatek.mtk_converter import calls


def convert(**options: object) -> dict[str, object]:
    return sdk.call(calls.__name__, "convert", **options)


def infer(**options: object) -> dict[str, object]:
    return sdk.call(calls.__name__, "infer", **options)
