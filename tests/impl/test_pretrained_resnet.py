"""ResNet-18 on published weights, which are downloaded once into Hugging Face's cache."""

import numpy as np
import pytest
import safetensors.torch
import torch
from huggingface_hub import hf_hub_download
from torch_resnet import resnet_logits

from opproof import impl

pytestmark = pytest.mark.full


def test_resnet18_gives_the_logits_of_pytorch_on_the_weights_of_timm(rng):
    path = hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")
    model = impl.nn.resnet18().eval()
    model.set_state_dict(impl.load(path))
    noise = rng.standard_normal((3, 224, 224))
    patches = np.kron(rng.standard_normal((3, 14, 14)), np.ones((16, 16)))
    images = np.stack([noise, patches]).astype(np.float32)

    with impl.no_grad():
        logits = model(impl.Tensor(images)).numpy()
    expected = resnet_logits(
        safetensors.torch.load_file(path), torch.from_numpy(images), (2, 2, 2, 2)
    ).numpy()

    assert logits.shape == (2, 1000)
    assert np.abs(expected[0] - expected[1]).max() > 1  # the logits depend on the image
    difference = np.abs(logits - expected).max()
    print(f"largest difference {difference:.2g}, largest logit {np.abs(expected).max():.3g}")
    assert difference <= 1e-4
