"""`tfds:` names without tensorflow-datasets. Unlike test_tfds.py, this runs on Python 3.15."""

import sys
from types import SimpleNamespace

import pytest

from adapted_dbn.data import load_dataset
from adapted_dbn.data.datasets import tfds
from adapted_dbn.errors import InputError


@pytest.mark.parametrize("is_prepared", [False, True])
@pytest.mark.parametrize(("version", "expects_advice"), [((3, 14, 8), False), ((3, 15, 0), True)])
def test_the_import_error_names_python_3_14_only_on_later_versions(
    version, expects_advice, is_prepared, tmp_path, monkeypatch
):
    monkeypatch.setitem(sys.modules, "tensorflow_datasets", None)
    monkeypatch.setattr(tfds, "sys", SimpleNamespace(version_info=version))
    if is_prepared:
        (tmp_path / "iris").mkdir()
        (tmp_path / "iris/dataset_info.json").touch()
    with pytest.raises(InputError, match="tensorflow-datasets cannot be imported") as error:
        load_dataset("tfds:iris", data_dir=tmp_path)
    assert ("use Python 3.14" in str(error.value)) == expects_advice
