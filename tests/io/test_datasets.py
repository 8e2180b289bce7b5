import gzip
import hashlib
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from threading import Thread

import pytest

from winnable.errors import InputError
from winnable.io import datasets

SMALL = b"history,segment\r\n142.44,Womens E-Mail\r\n329.08,No E-Mail\r\n"


@pytest.fixture
def site(tmp_path, monkeypatch):
    """The file that a local server offers, and its address."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as server:
        Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield tmp_path / "public.csv", f"http://127.0.0.1:{server.server_port}/public.csv"
        server.shutdown()


def test_the_file_is_fetched_once_and_again_if_the_cache_is_damaged(site, tmp_path, monkeypatch):
    public, url = site
    monkeypatch.setattr(datasets, "HILLSTROM_SHA256", hashlib.sha256(SMALL).hexdigest())
    monkeypatch.setenv("WINNABLE_DATA", str(tmp_path / "cache"))
    public.write_bytes(SMALL)
    datasets.load_hillstrom(url=url)
    (tmp_path / "cache" / "hillstrom.csv").write_bytes(SMALL[:-5])
    datasets.load_hillstrom(url=url)
    public.unlink()
    assert datasets.load_hillstrom(url=url)["history"].tolist() == [142.44, 329.08]


def test_a_missing_or_altered_file_is_refused_and_not_kept(site, tmp_path):
    public, url = site
    with pytest.raises(InputError, match="404"):
        datasets.load_hillstrom(cache=tmp_path / "cache", url=url)
    public.write_bytes(SMALL)
    with pytest.raises(InputError, match="does not match"):
        datasets.load_hillstrom(cache=tmp_path / "cache", url=url)
    assert not list((tmp_path / "cache").iterdir())


def test_the_real_file_has_the_stated_checksum(site, tmp_path, shared):
    public, url = site
    public.write_bytes(gzip.decompress((shared / "data" / "hillstrom.csv.gz").read_bytes()))
    frame = datasets.load_hillstrom(cache=tmp_path / "cache", url=url)
    visits = frame.groupby("segment", observed=True)["visit"].mean()
    assert frame.shape == (64_000, 12)
    assert visits["Womens E-Mail"] - visits["No E-Mail"] == pytest.approx(0.04523, abs=1e-5)
