import pytest

from winnable.io import part


@pytest.fixture
def saved(tmp_path):
    """Save text or bytes, and give the path."""

    def save(content, name="table.csv", encoding="utf-8"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode(encoding))
        return path

    return save


@pytest.fixture
def column_file(saved):
    """Save values as the column x, beside a column of row numbers."""

    def save(values, delimiter=","):
        rows = [f'{row}{delimiter}"{value}"' for row, value in enumerate(values)]
        return saved("\n".join([f"row{delimiter}x", *rows]))

    return save


@pytest.fixture
def small_batches(monkeypatch):
    monkeypatch.setattr(part, "_MOST_BATCH_ROWS", 4)
