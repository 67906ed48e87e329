"""Locate a published file in the data directory, or download it, and verify its checksum."""

from pathlib import Path
from typing import NamedTuple

from adapted_dbn.data.datasets.cache import get_cache_directory
from adapted_dbn.errors import InputError


class PublishedFile(NamedTuple):
    name: str  # The path relative to the data directory.
    url: str
    checksum: str  # "algorithm:digits"


def fetch_file(file: PublishedFile, data_dir: Path | None) -> Path:
    """Return the path of a local copy of `file` that has the published checksum."""
    if data_dir and (data_dir / file.name).is_file():
        return _verify_checksum(data_dir / file.name, file)
    return _download_file(file, data_dir)


def _verify_checksum(path: Path, file: PublishedFile) -> Path:
    import pooch

    algorithm, expected = file.checksum.split(":")
    if (actual := pooch.file_hash(str(path), algorithm)) != expected:
        raise InputError(
            f"{path} has the wrong checksum ({algorithm} {actual}, expected {expected}): "
            f"it is truncated or a different file. Replace it with {file.url}"
        )
    return path


def _download_file(file: PublishedFile, data_dir: Path | None) -> Path:
    import pooch

    path = get_cache_directory() / "downloads" / file.name
    try:
        # pooch moves the download to `path` only after the checksum matches.
        pooch.retrieve(file.url, file.checksum, path.name, path.parent, progressbar=True)
    except (OSError, ValueError) as error:
        cause = str(error) if isinstance(error, OSError) else "wrong checksum"
        destination = (
            data_dir / file.name if data_dir else f"DIR/{file.name} and pass --data_dir=DIR"
        )
        raise InputError(
            f"could not download {file.url} ({cause}). "
            f"Download it manually and put it at {destination}"
        ) from error
    return path
