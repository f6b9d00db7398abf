"""Whether a part card's close-ups show one thing, judged by a network other than the backbone."""

import io
from typing import Any

import numpy as np
import torch
from torch.nn import functional

JUDGE_NAME = "resnet18.a1_in1k"
ALTERNATIVE_JUDGE_NAME = "resnet50.a1_in1k"


@torch.no_grad()
def score_part_coherence(evidence: bytes, backbone_name: str) -> list[float]:
    """Return, per card, how well its close-ups can be told from other crops of the same images.

    Each crop is compared with the close-ups of the other images. The score is the probability that
    a close-up is more similar to them than another crop is, so chance is 0.5.
    """
    import timm

    name = ALTERNATIVE_JUDGE_NAME if backbone_name.startswith("resnet18") else JUDGE_NAME
    judge: Any = timm.create_model(name, pretrained=True, num_classes=0).eval()
    mean, std = (torch.tensor(judge.pretrained_cfg[key]) for key in ("mean", "std"))
    scores = []
    for crops in torch.from_numpy(np.load(io.BytesIO(evidence), allow_pickle=False)["crops"]):
        pixels = ((crops.flatten(0, 1) / 255 - mean) / std).movedim(-1, 1)
        features = functional.normalize(judge(pixels), dim=1)
        close_ups, others = (features - features.mean(0)).chunk(2)
        prototypes = close_ups.sum(0) - close_ups - (others.sum(0) - others)
        positive, negative = ((part * prototypes).sum(1) for part in (close_ups, others))
        scores.append(float((positive[:, None] > negative).float().mean()))
    return scores
