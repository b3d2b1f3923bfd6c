"""Text and CSV tables."""

import numpy as np

from wilks.output.tables import format_csv, format_text_table


def test_csv_escapes_formulas():
    cells = [-1.5, np.nan, None, np.inf, "-3", "-3+cmd", " =x", "a;=b"]
    assert format_csv(["h"], [cells]) == "h\n-1.5,,,inf,-3,'-3+cmd,' =x,\"a;=b\"\n"


def test_wide_characters_keep_columns_aligned():
    assert format_text_table(["site", "n"], [["東京", "1"], ["Oslo", "22"]]).splitlines()[2:] == [
        "東京   1",
        "Oslo  22",
    ]
