"""The command line, with seeded faults in the steps once the file $FAULTS exists.

They strike $VICTIMS rows at most. A failed step costs its whole batch, and batches are wider on a slow machine.
"""

import os
import random
import sys
from pathlib import Path

import torch

from cosyserve.cli.main import main
from cosyserve.models.flow import Dit
from cosyserve.models.lm import Lm


def inject(network, chance, rng, victims):
    forward, switch = network.forward, Path(os.environ["FAULTS"])

    def faulty(*args):
        output = forward(*args)
        if rng.random() < chance and switch.exists() and victims:
            if rng.random() < 0.3 and len(output) <= len(victims) / 2:
                del victims[: len(output)]
                raise torch.OutOfMemoryError("injected")
            victims.pop()
            output[rng.randrange(len(output))] = torch.nan
        return output

    network.forward = faulty


if __name__ == "__main__":
    victims = [None] * int(os.environ["VICTIMS"])
    inject(Lm, 0.01, random.Random(0), victims)
    inject(Dit, 0.04, random.Random(1), victims)
    sys.exit(main())
