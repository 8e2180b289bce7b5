"""Public data sets, downloaded on first use, verified and cached."""

import os

import pandas as pd

from winnable.errors import InputError, missing_extra
from winnable.io import read_table

HILLSTROM_URL = (
    "http://www.minethatdata.com/Kevin_Hillstrom_MineThatData_E-MailAnalytics_DataMiningChallenge_2008.03.20.csv"
)
HILLSTROM_SHA256 = "0e5893329d8b93cefecc571777672028290ab69865718020c78c7284f291aece"

_TIMEOUT_SECONDS = 30


def load_hillstrom(*, cache: str | os.PathLike[str] | None = None, url: str = HILLSTROM_URL) -> pd.DataFrame:
    """Download the MineThatData e-mail experiment (Kevin Hillstrom, 2008): 64,000 customers in three randomized arms.

    Parameters
    ----------
    cache : str or path-like, optional
        The folder that keeps the 4 MB file. The default is the one that WINNABLE_DATA names, or else the system's
        cache folder.
    url : str, optional
        A mirror, whose file must have the same checksum.

    Returns
    -------
    pandas.DataFrame
        `segment` is the arm, with the control "No E-Mail". `visit`, `conversion` and `spend` are outcomes, so none of
        them is a feature.
    """
    try:
        import pooch
    except ImportError as error:
        raise missing_extra("load_hillstrom", "datasets") from error
    folder = cache or os.environ.get("WINNABLE_DATA") or pooch.os_cache("winnable")
    try:
        path = pooch.retrieve(
            url,
            f"sha256:{HILLSTROM_SHA256}",
            fname="hillstrom.csv",
            path=folder,
            downloader=pooch.HTTPDownloader(timeout=_TIMEOUT_SECONDS),
        )
    except (OSError, ValueError) as error:
        raise InputError(
            f"Could not get a verified copy of {url}: {error} Try again, give a mirror with url=, or save the file "
            f"as hillstrom.csv in {folder}."
        ) from error
    return read_table(path)
