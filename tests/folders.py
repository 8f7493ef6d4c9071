"""Other weights for the starter."""

import shutil

import torch

from cosyserve.assets import ASSETS


def changed_starter(parent, file, change):
    folder = shutil.copytree(ASSETS / "starter", parent / "changed")
    torch.save({name: change(tensor) for name, tensor in torch.load(folder / file).items()}, folder / file)
    return folder
