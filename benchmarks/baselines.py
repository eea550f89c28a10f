"""CPU seconds of GPR and SVR at OULP-Age's size, on one core, for one choice of parameters.

The features are synthetic, with so much noise in the ages that nearly every image is a support vector.
"""

import functools
import time

import torch

from ldlage.baselines import features, gpr, svr

IMAGES = 31_923

torch.set_num_threads(1)
torch.manual_seed(0)
x, at = torch.randn(2, IMAGES, features.COMPONENTS) / torch.arange(1, features.COMPONENTS + 1) / 1.8
y = (3 * x[:, 0]).sin() + x[:, 1] + 0.5 * torch.randn(IMAGES)
methods = {
    **{f"GPR, k = {k}": (functools.partial(gpr.predict, k=k, r=1, noise=0.4), 1024) for k in (10, 100, 1000)},
    "Linear SVR": (functools.partial(svr.linear, c=10), IMAGES),
    "Gaussian SVR": (functools.partial(svr.gaussian, r=1, c=10), IMAGES),
}
for name, (method, tested) in methods.items():
    began = time.process_time()
    method(x, y, at[:tested])
    scaled = f", scaled up from {tested:,} test images" * (tested < IMAGES)
    print(f"{name}: {(time.process_time() - began) * IMAGES / tested:.0f} s{scaled}", flush=True)
