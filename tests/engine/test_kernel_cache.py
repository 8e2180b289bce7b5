import importlib.util
import sys
from pathlib import Path

import pytest

SOURCE = "from winnable.engine.jit import kernel\n\n@kernel\ndef double(x):\n    return 2 * x\n"


@pytest.mark.parametrize("kept", [0, 0.5])
@pytest.mark.parametrize("extension", ["nbi", "nbc"])
def test_a_cut_off_cache_file_is_compiled_again_and_mended(tmp_path, monkeypatch, extension, kept):
    (tmp_path / "doubling.py").write_text(SOURCE)

    def run_afresh():
        spec = importlib.util.spec_from_file_location("doubling", tmp_path / "doubling.py")
        monkeypatch.setitem(sys.modules, "doubling", module := importlib.util.module_from_spec(spec))
        spec.loader.exec_module(module)
        assert module.double(21) == 42
        return module.double.stats

    (file,) = Path(run_afresh().cache_path).glob(f"doubling*.{extension}")
    file.write_bytes(file.read_bytes()[: int(kept * file.stat().st_size)])
    assert [len(run_afresh().cache_hits) for _ in range(2)] == [0, 1]
