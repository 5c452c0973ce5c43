"""The values of variables in what a tool prints."""

import pytest

from buildsys.manifest.redaction import values_hidden


@pytest.mark.parametrize("length", range(8, 14))
def test_a_value_of_eight_characters_or_more_is_hidden_even_inside_a_word(length):
    secret = "s3cr3t99abcde"[:length]
    assert values_hidden({"KEY": secret})(f"licence{secret}x") == "licence$KEYx"


def test_a_shorter_value_is_hidden_only_where_it_stands_as_a_word():
    assert values_hidden({"KEY": "s3cr3t9"})("s3cr3t9, not xs3cr3t9") == "$KEY, not xs3cr3t9"
