"""Model files that were cut off, edited or written by a later version are refused."""

import io
import json
import re
import zipfile
from dataclasses import dataclass

import numpy as np
import pytest
from tables import mixed_experiment

import winnable as wn
from winnable.io import model_file
from winnable.io.model_file import Decoder, Encoder
from winnable.storable import storable

TABLE = mixed_experiment(600)


@pytest.fixture(scope="module")
def members(tmp_path_factory):
    """What is in the file of each kind of model that has its own stored arrays."""
    found = {}
    for model in (wn.UpliftForest(20), wn.UpliftTree(), wn.AutoUplift(), wn.UpliftSVM(), wn.XLearner()):
        path = tmp_path_factory.mktemp("models") / "model.winnable"
        model.set_params(control="none", random_state=0).fit(TABLE, "y", treatment="arm").save(path)
        with zipfile.ZipFile(path) as archive:
            found[type(model).__name__] = {name: archive.read(name) for name in archive.namelist()}
    return found


@pytest.fixture
def write(tmp_path):
    def write_members(contents):
        with zipfile.ZipFile(tmp_path / "edited.winnable", "w") as archive:
            for name, content in contents.items():
                archive.writestr(name, content)
        return tmp_path / "edited.winnable"

    return write_members


def npy(array, **options):
    buffer = io.BytesIO()
    np.save(buffer, array, **options)
    return buffer.getvalue()


def edited(contents, old, new):
    assert old.encode() in contents["model.json"]
    return contents | {"model.json": contents["model.json"].replace(old.encode(), new.encode())}


def test_the_file_is_json_and_arrays_alone(members):
    assert {name.rsplit(".")[-1] for contents in members.values() for name in contents} == {"json", "npy"}
    assert json.loads(members["UpliftForest"]["model.json"])["format_version"] == 2


@pytest.mark.parametrize("share", [0, 0.1, 0.5, 0.99])
def test_a_cut_off_file_is_refused(members, write, share):
    path = write(members["UpliftForest"])
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * share)])
    with pytest.raises(wn.ModelFileError, match="damaged, cut off"):
        wn.load(path)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"format_version": 2', '"format_version": 3', "Upgrade winnable"),
        ('"record": "Binner"', '"record": "os.system"', "unknown type"),
        ('"model_"', '"predict"', "attribute that no fit sets"),
        ("arrays/1.npy", "arrays/0.npy", "named twice"),
    ],
)
def test_an_edited_manifest_is_refused(members, write, old, new, message):
    with pytest.raises(wn.ModelFileError, match=message):
        wn.load(write(edited(members["UpliftForest"], old, new)))


@pytest.mark.parametrize("value", ["null", '"x"', '{"float": "nan"}'])
@pytest.mark.parametrize(
    ("model", "field"),
    [("UpliftForest", "stretch_variance"), ("UpliftSVM", "fill"), ("UpliftSVM", "center"), ("UpliftSVM", "scale")],
)
def test_an_edited_number_is_refused(members, write, model, field, value):
    number = re.search(rf'"{field}": [-\d.e]+', members[model]["model.json"].decode())[0]
    with pytest.raises(wn.ModelFileError, match="damaged"):
        wn.load(write(edited(members[model], number, f'"{field}": {value}')))


def test_a_pickled_array_is_never_opened(members, write):
    pickled = npy(np.array([print], dtype=object), allow_pickle=True)
    with pytest.raises(wn.ModelFileError, match="allow_pickle=False"):
        wn.load(write(members["UpliftForest"] | {"arrays/0.npy": pickled}))


def test_a_file_that_unpacks_past_the_limit_is_refused(members, write, monkeypatch):
    monkeypatch.setattr(model_file, "MAX_MODEL_BYTES", 1_000)
    with pytest.raises(wn.ModelFileError, match="over the limit of 1,000"):
        wn.load(write(members["UpliftForest"]))


def damage(array, rng):
    if not array.size or not array.ndim or (way := rng.integers(5)) == 0:
        return np.zeros((3, 2, 2), dtype=array.dtype)
    if way == 1:
        return array[:-1]
    if way == 2:
        return array.astype(np.int8 if array.dtype.kind in "iu" else bool)
    array = array.copy()
    array.flat[rng.integers(array.size)] = np.nan if array.dtype.kind == "f" else rng.choice([0, 1, 7, 250])
    return array


@pytest.mark.parametrize("name", ["UpliftForest", "UpliftTree", "AutoUplift", "UpliftSVM", "XLearner"])
def test_a_damaged_array_is_refused_or_harmless(members, write, name):
    rng, contents, refused = np.random.default_rng(0), members[name], 0
    arrays = [member for member in contents if member.endswith(".npy")]
    for member in rng.choice(arrays, 60):
        path = write(contents | {member: npy(damage(np.load(io.BytesIO(contents[member])), rng))})
        try:
            model = wn.load(path)
        except wn.ModelFileError:
            refused += 1
        else:
            assert np.isfinite(model.predict(TABLE)).all(), member
    assert refused > 20


def test_two_stored_types_cannot_share_a_name():
    with pytest.raises(TypeError, match="Schema is taken"):
        storable("Schema")(type("Other", (), {}))


def test_a_renamed_class_and_field_keep_their_stored_names():
    @storable("OldName", stored_as={"probability": "chance"})
    @dataclass
    class NewName:
        probability: float

    node = Encoder().encode(NewName(0.5))
    assert node == {"record": "OldName", "fields": {"chance": 0.5}}
    assert Decoder({}.__getitem__, {}.__getitem__).decode(node) == NewName(0.5)
