import os

import pytest

from buildsys.execute import workspace
from cache.digest import digest_bytes


@pytest.mark.parametrize("count", [3, 203])
def test_each_copy_is_whole_and_has_its_own_digest_and_the_one_mode(tmp_path, count):
    contents = [b"", os.urandom(300_000), *(b"%d" % number for number in range(count - 2))]
    files = [(tmp_path / f"{number}", f"{tmp_path}/{number}.copy") for number in range(count)]
    for (source, _), content in zip(files, contents, strict=True):
        source.write_bytes(content)
    before = os.umask(0o077)
    try:
        digests = workspace.copy_all([*files, (tmp_path / "gone", f"{tmp_path}/gone.copy")])
    finally:
        os.umask(before)
    assert digests == [*map(digest_bytes, contents), None]
    assert [(tmp_path / copy).read_bytes() for _, copy in files] == contents
    assert {os.stat(copy).st_mode & 0o777 for _, copy in files} == {0o755}
