"""Noise cancelling.

One microphone hears a tone and an echo of some noise; another, only the noise.
"""

import numpy as np
from matplotlib import pyplot

from adaline_xp import LMSFilter

random = np.random.default_rng(0)
tone, noise = 0.5 * np.sin(np.arange(4000) / 40), random.normal(size=4000)
heard = tone + np.convolve(noise, random.normal(0, 0.4, 12))[:4000]

# What the filter cannot predict from the noise is the tone.
_, cleaned = LMSFilter(16, eta=0.04, normalized=True).process(noise, heard)
before, after = (np.mean((signal - tone)[2000:] ** 2) for signal in (heard, cleaned))
print(f"the noise fell by {10 * np.log10(before / after):.0f} dB")

figure, ax = pyplot.subplots(figsize=(9, 3), layout="constrained")
ax.plot(heard, color="0.8", linewidth=0.5, label="heard")
ax.plot(cleaned, linewidth=0.7, label="cleaned")
ax.set_xlabel("sample")
ax.legend(loc="upper right")
figure.savefig("noise.png")
