"""A cluster's certificates. Each side of a connection must show one that the cluster's own authority has signed."""

import os
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Literal

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from distributed import Security

from buildsys.project.cluster import CERTIFICATES
from toolchains.errors import Mistake

Role = Literal["client", "scheduler", "worker"]
AUTHORITY, MEMBER = "authority.pem", "member.pem"
"""The second holds a certificate and its private key. Dask gives every role the same rights, so all share it."""
YEARS = 10


def security(address: str, folder: Path, role: Role) -> Security:
    """The settings for connections to or from that address. Dask's own TLS settings win. Raises Mistake."""
    configured = Security()
    if not address.startswith("tls://"):
        return configured
    if configured.get_tls_config_for_role(role)["cert"]:
        return Security(require_encryption=True)
    if not all((folder / name).is_file() for name in (AUTHORITY, MEMBER)):
        raise Mistake(
            f"{address} needs a certificate, and {folder} has none.\n"
            "Fix: run `modelmake certificates` on one machine, and copy that folder to the others. "
            f"{CERTIFICATES} names another folder"
        )
    return Security(
        require_encryption=True, tls_ca_file=str(folder / AUTHORITY), **{f"tls_{role}_cert": str(folder / MEMBER)}
    )


def make_certificates(folder: Path) -> None:
    """The authority's key is thrown away, so that nobody can ever sign another certificate with it."""
    if taken := next((folder / name for name in (AUTHORITY, MEMBER) if os.path.lexists(folder / name)), None):
        raise Mistake(
            f"{taken} exists already.\nFix: use it, or move the folder away and give every machine the new one"
        )
    authority, member = (ec.generate_private_key(ec.SECP256R1()) for _ in range(2))
    private = member.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    files = {AUTHORITY: _signed(authority, authority), MEMBER: _signed(member, authority) + private}
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    for name, content in files.items():
        with open(folder / name, "xb", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
            file.write(content)


def _signed(key: ec.EllipticCurvePrivateKey, authority: ec.EllipticCurvePrivateKey) -> bytes:
    """The certificate has the extensions that Python 3.13 and later insist on."""
    is_authority, now = key is authority, datetime.now(UTC)
    issuer, member = (x509.Name.from_rfc4514_string(f"CN=modelmake {each}") for each in ("authority", "member"))
    unused = ("content_commitment", "key_encipherment", "data_encipherment", "key_agreement", "crl_sign")
    usage = x509.KeyUsage(
        digital_signature=True,
        key_cert_sign=is_authority,
        **dict.fromkeys((*unused, "encipher_only", "decipher_only"), False),
    )
    certificate = (
        x509.CertificateBuilder()
        .issuer_name(issuer)
        .subject_name(issuer if is_authority else member)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - timedelta(days=1))  # Clocks differ.
        .not_valid_after(now + timedelta(days=365 * YEARS))
        .add_extension(x509.BasicConstraints(is_authority, None), critical=True)
        .add_extension(usage, critical=True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
        .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(authority.public_key()), critical=False)
    )
    return certificate.sign(authority, hashes.SHA256()).public_bytes(serialization.Encoding.PEM)
