"""One value for each patient, whose photographs may have several."""

import pandas as pd


def commonest(manifest: pd.DataFrame, values: pd.Series) -> pd.Series:
    """By patient, the value that most of their photographs have."""
    counts = (
        pd.DataFrame({"patient": manifest["patient"], "value": values}).groupby(["patient", "value"]).size()
    )
    first = counts.sort_values(ascending=False, kind="stable").reset_index().drop_duplicates("patient")
    return first.set_index("patient")["value"].sort_index()
