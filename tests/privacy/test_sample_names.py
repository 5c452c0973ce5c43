"""Samples' names in the messages that leave the machine."""

import pytest

from buildsys.manifest.redaction import names_hidden

PATHS = ("images/Ann Lee/left eye.png", "images/1.png", "scans/bob_ray.dcm", "holdout.npz")


@pytest.mark.parametrize(
    ("message", "shown"),
    [
        ("cannot use images/Ann Lee/left eye.png here", "cannot use (a sample) here"),
        ("images/Gone Girl/x 1.PNG is bad: no.\nFix: remove it", "(a sample) is bad: no.\nFix: remove it"),
        ('list.txt:3: "Cy O\'Neil.jpg" does not exist', 'list.txt:3: "(a sample)" does not exist'),
        ("labels/Gone Girl/x.txt:2: this is not a label", "(a sample):2: this is not a label"),
        ("images/Ann Lee/left eye.txt: it is not text", "(a sample): it is not text"),
        ("OSError: [Errno 2]: 'given/0/bob_ray.dcm'", "OSError: [Errno 2]: (a sample)'"),
        ("no contour for bob_ray, nor in dice_bob_ray", "no contour for (a sample), nor in dice_(a sample)"),
        ('holdout.npz: "image" is empty', '(a sample): "image" is empty'),
    ],
)
def test_a_sample_is_hidden_however_it_is_named_and_even_if_it_is_gone(message, shown):
    assert names_hidden(PATHS, PATHS[:3])(message) == shown


def test_what_names_no_sample_is_kept():
    message = "model.txt has 1 input.\nFix: use .png, .npz files, and see holdout in requirements.txt"
    assert names_hidden(PATHS, PATHS[:3])(message) == message
