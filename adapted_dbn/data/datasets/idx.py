"""Read MNIST and datasets of the same layout from their published IDX files, using NumPy."""

import gzip
from pathlib import Path
from typing import NamedTuple

import numpy as np

from adapted_dbn.data.cells import Arrays
from adapted_dbn.data.datasets.download import PublishedFile, fetch_file

_IMAGE_SHAPE = (28, 28)
_FILES = {
    "x_train": "train-images-idx3-ubyte.gz",
    "y_train": "train-labels-idx1-ubyte.gz",
    "x_test": "t10k-images-idx3-ubyte.gz",
    "y_test": "t10k-labels-idx1-ubyte.gz",
}


class IdxDataset(NamedTuple):
    url: str
    classes: str  # Comma-separated class names.
    sha256: tuple[str, str, str, str]  # In the order of `_FILES`.


# The URLs, class names and checksums are those that tensorflow-datasets uses.
IDX_DATASETS = {
    "mnist": IdxDataset(
        "https://storage.googleapis.com/cvdf-datasets/mnist/",
        "0,1,2,3,4,5,6,7,8,9",
        (
            "440fcabf73cc546fa21475e81ea370265605f56be210a4024d2ca8f203523609",
            "3552534a0a558bbed6aed32b30c495cca23d567ec52cac8be1a0730e8010255c",
            "8d422c7b0a1c1c79245a5bcf07fe86e33eeafee792b84584aec276f5a2dbc4e6",
            "f7ae60f92e00ec6debd23a6088c31dbd2371eca3ffa0defaefb259924204aec6",
        ),
    ),
    "fashion_mnist": IdxDataset(
        "http://fashion-mnist.s3-website.eu-central-1.amazonaws.com/",
        "T-shirt/top,Trouser,Pullover,Dress,Coat,Sandal,Shirt,Sneaker,Bag,Ankle boot",
        (
            "3aede38d61863908ad78613f6a32ed271626dd12800ba2636569512369268a84",
            "a04f17134ac03560a47e3764e11b92fc97de4d1bfaf8ba1a3aa29af54cc90845",
            "346e55b948d973a97e58d2351dde16a484bd415d4595297633bb08f03db6a073",
            "67da17c76eaffca5446c3361aaab5c3cd6d1c2608764d35dfb1850b086bf8dd5",
        ),
    ),
    "kmnist": IdxDataset(
        "http://codh.rois.ac.jp/kmnist/dataset/kmnist/",
        "o,ki,su,tsu,na,ha,ma,ya,re,wo",
        (
            "51467d22d8cc72929e2a028a0428f2086b092bb31cfb79c69cc0a90ce135fde4",
            "e38f9ebcd0f3ebcdec7fc8eabdcdaef93bb0df8ea12bee65224341c8183d8e17",
            "edd7a857845ad6bb1d0ba43fe7e794d164fe2dce499a1694695a792adfac43c5",
            "20bb9a0ef54c7db3efc55a92eef5582c109615df22683c380526788f98e42a1c",
        ),
    ),
}


def list_idx_files(name: str) -> dict[str, PublishedFile]:
    url, _, checksums = IDX_DATASETS[name]
    return {
        key: PublishedFile(f"{name}/{file}", url + file, f"sha256:{checksum}")
        for (key, file), checksum in zip(_FILES.items(), checksums, strict=True)
    }


def read_idx_dataset(name: str, data_dir: Path | None) -> Arrays:
    arrays: Arrays = {"classes": np.array(IDX_DATASETS[name].classes.split(","))}
    for key, file in list_idx_files(name).items():
        content = np.frombuffer(gzip.decompress(fetch_file(file, data_dir).read_bytes()), np.uint8)
        # A header has four bytes for the type, and four for each dimension.
        is_images = key.startswith("x")
        arrays[key] = content[16:].reshape(-1, *_IMAGE_SHAPE) if is_images else content[8:]
    return arrays
