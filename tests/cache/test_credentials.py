"""Only settings are computed here; no client is made."""

import pytest

from cache.backends import BackendError
from cache.backends.address import Address
from cache.backends.cloud import settings_for


@pytest.fixture(autouse=True)
def _empty_home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("AWS_CONFIG_FILE")
    monkeypatch.delenv("AWS_SHARED_CREDENTIALS_FILE")
    (tmp_path / ".aws").mkdir()


@pytest.mark.parametrize("scheme", ["s3", "gs", "az"])
def test_with_no_credentials_requests_go_unsigned_unless_the_machine_has_a_role(scheme):
    assert settings_for(scheme, machine_role=False) == {"skip_signature": True}
    assert settings_for(scheme, machine_role=True) == {}


def test_an_aws_profile_is_read_and_the_environment_wins(tmp_path, monkeypatch):
    (tmp_path / ".aws/credentials").write_text("[team]\naws_access_key_id = id\naws_secret_access_key = s%cret\n")
    (tmp_path / ".aws/config").write_text("[profile team]\nregion = eu-west-1\n")
    monkeypatch.setenv("AWS_PROFILE", "team")
    assert settings_for("s3", False) == {"access_key_id": "id", "secret_access_key": "s%cret", "region": "eu-west-1"}
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "other")
    assert settings_for("s3", False) == {"region": "eu-west-1"}


def test_a_broken_credentials_file_is_not_quoted(tmp_path):
    (tmp_path / ".aws/credentials").write_text("aws_secret_access_key = hush")
    with pytest.raises(BackendError, match="not a readable INI file") as error:
        settings_for("s3", False)
    assert "hush" not in str(error.value)


def test_an_address_is_shown_without_its_secrets():
    address = Address("https://me:hu@sh/@example.invalid/cache?sig=hush")
    assert str(address) == "https://example.invalid/cache"
    assert "hu" not in repr(address)
