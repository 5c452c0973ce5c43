"""The `modelmake` command."""

import argparse
import importlib
import signal
import sys
from collections.abc import Sequence
from importlib.metadata import version

from buildsys.console.text import printable
from buildsys.engine.events import Status
from toolchains.errors import Mistake, ToolFailure


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="modelmake", description="make for edge models. Build with `doit`.")
    parser.add_argument("--version", action="version", version=f"modelmake {version('modelmake')}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)

    def add(name: str, summary: str) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=summary, description=summary)

    init = add("init", "write a project in this folder, with a recipe filled in from the model")
    init.add_argument("model", nargs="?", help=".onnx, .tflite, .h5, .keras, or a SavedModel folder")
    init.add_argument("--target", action="append", help="may be given several times (default: cpu and imx93)")
    init.add_argument("--samples", help="typical inputs: a folder of images, or .npy or .npz files")
    add("check", "report every mistake in every recipe, without running a tool")
    add("targets", "list the targets")
    schema = add("schema", "print a JSON Schema for editors")
    schema.add_argument("kind", nargs="?", choices=("recipe", "target", "settings"), default="recipe")
    pin = add("pin", "refresh a tool's pinned list into pins/NAME.txt, or with no NAME list the tools")
    pin.add_argument("name", nargs="?", help='an environment, or "all"')
    pin.add_argument("requirements", nargs="*", help="such as ethos-u-vela==5.1.0")
    pin.add_argument("--python", help="such as 3.11")
    pin.add_argument("--shipped", action="store_true", help="rewrite the driver's own list (for its authors)")
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    arguments = vars(_parser().parse_args(argv))
    command = importlib.import_module(f"buildsys.commands.{arguments.pop('command')}")
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))  # so that children are stopped
    try:
        print(printable(command.run(**arguments), sys.stdout.encoding), flush=True)
    except (Mistake, ToolFailure) as error:
        print(printable(str(error)), file=sys.stderr)
        return Status.MISTAKE if isinstance(error, Mistake) else Status.TOOL_FAILED
    except BrokenPipeError:
        sys.stdout = sys.stderr  # or Python would complain as it flushes
    except OSError as error:
        print(printable(f"{error.filename or 'modelmake'}: {error.strerror}"), file=sys.stderr)
        return Status.TOOL_FAILED
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    return 0
