"""Which devices lost far more of their speed in a burn-in than their peers did."""

from collections.abc import Iterator

import pandas as pd

from fleetmark.orchestrator.analysis.findings import Finding
from fleetmark.orchestrator.analysis.outliers import LEAST_POOL, MAD_TO_SIGMA, MADS

# Points of its initial speed that a device keeps less than its pool's median.
WARNING, FAILURE = 0.05, 0.10
DEEP = 0.85  # worth a look even if the peers do the same


def findings(frame: pd.DataFrame) -> Iterator[Finding]:
    for _, own in frame[frame["sustained_ratio"].notna() & ~frame["contended"]].groupby("group"):
        kept = own["sustained_ratio"]
        usual, has_peers = kept.median(), len(own) >= LEAST_POOL
        chance = MADS * MAD_TO_SIGMA * (kept - usual).abs().median()
        for row in own[kept < max(usual - WARNING, DEEP)].itertuples():
            gap, measured = usual - row.sustained_ratio, f"{row.sustained_ratio:.1%} of its initial speed"
            why = f"It sagged in {row.case}, to {measured}"
            why += f"; its pool keeps {usual:.1%}." if len(own) > 1 else "."
            # NaN, where there were too few windows to tell, is never sure.
            if has_peers and gap > max(FAILURE, chance) and gap > row.sustained_uncertainty:
                required = f"at least {usual - max(FAILURE, chance):.1%}"
                cause = (
                    f"throttling from {row.first_throttle_s:,.0f} s" if row.first_throttle_s >= 0 else None
                )
                yield Finding(row.device_id, "fail", why, row.case, measured, required, cause)
            elif row.sustained_ratio < DEEP or gap > chance:
                yield Finding(row.device_id, "warn", why, row.case, measured)
