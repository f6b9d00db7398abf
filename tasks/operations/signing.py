"""The Ed25519 key pair that signs exports. It is stored in `INTERP_HOME/keys`."""

from pathlib import Path

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from interp_core.errors import InputError
from tasks.settings import Settings
from tasks.store.filesystem import FilesystemObjectStore


def get_public_key_path(settings: Settings) -> Path:
    return settings.home / "keys" / "export-signing.pub"


def ensure_signing_key(settings: Settings) -> Ed25519PrivateKey:
    """Return the private key, generated on first use, and write its public key beside it.

    Raises:
        InputError: The key file does not hold an unencrypted Ed25519 key in PEM format.
    """
    public_key_path = get_public_key_path(settings)
    private_key_path = public_key_path.with_suffix(".key")
    if not private_key_path.exists():
        private_key_path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        pem = Ed25519PrivateKey.generate().private_bytes(
            serialization.Encoding.PEM,
            serialization.PrivateFormat.PKCS8,
            serialization.NoEncryption(),
        )
        # An object is created with mode 600, and only once if exports run concurrently.
        FilesystemObjectStore(private_key_path.parent).create_object(private_key_path.name, pem)
    try:
        private_key = serialization.load_pem_private_key(private_key_path.read_bytes(), None)
    except ValueError, TypeError, UnsupportedAlgorithm:
        private_key = None
    if not isinstance(private_key, Ed25519PrivateKey):
        raise InputError(
            f"{private_key_path} is not an unencrypted Ed25519 key in PEM format. "
            "Restore it, or delete it to generate a new key."
        )
    public_key_path.write_bytes(
        private_key.public_key().public_bytes(
            serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo
        )
    )
    return private_key


def read_public_key(path: Path) -> str:
    """Return the raw key in the PEM file `path`, in hexadecimal as in an export's manifest.

    Raises:
        InputError: `path` cannot be read, or does not hold an Ed25519 public key.
    """
    try:
        public_key = serialization.load_pem_public_key(path.read_bytes())
    except OSError as error:
        raise InputError(f"Cannot read --public-key {path}: {error.strerror}.") from error
    except ValueError, UnsupportedAlgorithm:
        public_key = None
    if not isinstance(public_key, Ed25519PublicKey):
        raise InputError(
            f"--public-key {path} is not an Ed25519 public key in PEM format. "
            "Pass the signer's export-signing.pub."
        )
    return public_key.public_bytes_raw().hex()
