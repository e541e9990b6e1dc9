"""A throwaway certificate authority."""

import ipaddress
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import NameOID


class Authority:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._key = ec.generate_private_key(ec.SECP256R1())
        self._name = _name("lab-ca")
        self.certificate = self._write("ca", self._name, self._key, x509.BasicConstraints(True, None))[0]

    def server(self, name: str, hosts: list[str]) -> tuple[Path, Path]:
        names = [x509.IPAddress(ipaddress.ip_address(h)) if h[0].isdigit() else x509.DNSName(h) for h in hosts]
        key = ec.generate_private_key(ec.SECP256R1())
        return self._write(name, _name(name), key, x509.SubjectAlternativeName(names))

    def client(self, user: str, group: str) -> tuple[Path, Path]:
        usage = x509.ExtendedKeyUsage([x509.ExtendedKeyUsageOID.CLIENT_AUTH])
        return self._write(user, _name(user, group), ec.generate_private_key(ec.SECP256R1()), usage)

    def _write(
        self, stem: str, subject: x509.Name, key: ec.EllipticCurvePrivateKey, extension: x509.ExtensionType
    ) -> tuple[Path, Path]:
        now = datetime.now(UTC)
        builder = x509.CertificateBuilder(
            self._name, subject, key.public_key(), x509.random_serial_number(), now - timedelta(1), now + timedelta(30)
        )
        certificate = builder.add_extension(extension, critical=False).sign(self._key, hashes.SHA256())
        paths = self._folder / f"{stem}.crt", self._folder / f"{stem}.key"
        pem = serialization.Encoding.PEM
        paths[0].write_bytes(certificate.public_bytes(pem))
        paths[1].write_bytes(
            key.private_bytes(pem, serialization.PrivateFormat.TraditionalOpenSSL, serialization.NoEncryption())
        )
        return paths


def _name(common: str, group: str = "lab") -> x509.Name:
    parts = ((NameOID.COMMON_NAME, common), (NameOID.ORGANIZATION_NAME, group))
    return x509.Name([x509.NameAttribute(*part) for part in parts])
