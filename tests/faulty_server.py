"""The command line, with seeded faults in the steps once the file $FAULTS exists."""

import os
import random
import sys
from pathlib import Path

import torch

from cosyserve.cli.main import main
from cosyserve.models.flow import Dit
from cosyserve.models.lm import Lm


def inject(network, chance, rng):
    forward, switch = network.forward, Path(os.environ["FAULTS"])

    def faulty(*args):
        output = forward(*args)
        if rng.random() < chance and switch.exists():
            if rng.random() < 0.3:
                raise torch.OutOfMemoryError("injected")
            output[rng.randrange(len(output))] = torch.nan
        return output

    network.forward = faulty


if __name__ == "__main__":
    inject(Lm, 0.01, random.Random(0))
    inject(Dit, 0.04, random.Random(1))
    sys.exit(main())
