"""Write pumps.csv: simulated hours to failure of 90 pumps at three sites."""

from pathlib import Path

import numpy as np

SHAPE = 1.8
SCALES = {"coast": 2600.0, "desert": 3400.0, "valley": 4800.0}
"""In hours, at load 1."""
LOAD_EFFECT = -1.2
"""On the logarithm of the scale."""

rng = np.random.default_rng(1938)
lines = ["hours,failed,site,load"]
for site, scale in SCALES.items():
    loads = rng.uniform(0.6, 1.4, 30).round(2)
    lives = scale * np.exp(LOAD_EFFECT * (loads - 1)) * rng.weibull(SHAPE, 30)
    watched = rng.uniform(3000, 6000, 30)
    for life, limit, load in zip(lives, watched, loads, strict=True):
        lines.append(f"{min(life, limit):.1f},{int(life <= limit)},{site},{load:.2f}")
Path(__file__).with_name("pumps.csv").write_text("\n".join(lines) + "\n")
