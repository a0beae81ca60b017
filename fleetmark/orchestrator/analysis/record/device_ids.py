"""Tells apart the devices that share an id. An imported file may number its devices from 0 on each host."""

import pandas as pd

# A UUID names one card wherever it is, so it is the same device on another host.
UUID = r"(?i).*[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}"
UNKNOWN_HOST = "an unknown host"


def with_distinct_ids(frame: pd.DataFrame, is_imported: pd.Series) -> pd.DataFrame:
    """Qualify each `device_id` that several devices share, as in `3 of nodeA` or `3 of H100`.

    Adds `stored_id`, the id as the run has it, and `id_in_pool`, which is unique only within a pool.
    """
    id_in_pool = _qualified_by_host(frame, is_imported)
    frame = frame.assign(stored_id=frame["device_id"], id_in_pool=id_in_pool)
    devices = frame[["stored_id", "id_in_pool", "pool"]].drop_duplicates()
    if not devices["stored_id"].duplicated().any():
        return frame
    is_bare = devices["id_in_pool"] == devices["stored_id"]
    is_shared = devices.duplicated("id_in_pool", keep=False) | (
        is_bare & devices.duplicated("stored_id", keep=False)
    )
    needs_pool = id_in_pool.isin(devices.loc[is_shared, "id_in_pool"])
    return frame.assign(device_id=id_in_pool.mask(needs_pool, id_in_pool + " of " + frame["pool"]))


def _qualified_by_host(frame: pd.DataFrame, is_imported: pd.Series) -> pd.Series:
    """Add the host to each imported id that is on several hosts of one pool."""
    key = ["device_id", "pool"]
    places = frame.loc[is_imported, [*key, "host"]].drop_duplicates().dropna()
    shared = places[places.duplicated(key)]
    if shared.empty:
        return frame["device_id"]
    shared = shared[~shared["device_id"].str.fullmatch(UUID)]
    needs_host = pd.MultiIndex.from_frame(frame[key]).isin(pd.MultiIndex.from_frame(shared[key]))
    qualified = frame["device_id"] + " of " + frame["host"].fillna(UNKNOWN_HOST)
    return frame["device_id"].mask(needs_host, qualified)
