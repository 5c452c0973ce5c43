"""The time that a build of 40 actions loses to an S3 remote that is down, or that never answers."""

import socket
import tempfile
from pathlib import Path

from benchmarks.measure import COPY, build, write_project

ACTIONS = 40


def seconds(port: int | None) -> float:
    remote = {
        "MODELMAKE_REMOTE": "s3://bucket",
        "MODELMAKE_REMOTE_PUSH": "1",
        **dict.fromkeys(("AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3"), f"http://127.0.0.1:{port}"),
        **dict.fromkeys(("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"), "benchmark"),
    }
    with tempfile.TemporaryDirectory() as name:
        write_project(Path(name), **{f"r{number}": COPY.format(number) for number in range(ACTIONS)})
        Path(name, "model.bin").write_text("weights")
        return build(Path(name), **(remote if port else {})).seconds


if __name__ == "__main__":
    alone = seconds(None)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        port = silent.getsockname()[1]
        print(f"a remote that hangs costs {seconds(port) - alone:.1f} s")
    print(f"a remote that is down costs {seconds(port) - alone:.1f} s")
