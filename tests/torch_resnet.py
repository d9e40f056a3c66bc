"""A residual network of basic blocks in PyTorch's functional ops, over a flat dict of weights."""

from torch.nn import functional


def resnet_logits(weights, x, depths, *, small_images=False, training=False):
    def conv_then_norm(x, conv, norm, stride, padding):
        x = functional.conv2d(x, weights[f"{conv}.weight"], stride=stride, padding=padding)
        operands = (weights[f"{norm}.{name}"] for name in ("running_mean", "running_var", "weight", "bias"))
        return functional.batch_norm(x, *operands, training=training)

    if small_images:
        x = conv_then_norm(x, "conv1", "bn1", 1, 1).relu()
    else:
        x = functional.max_pool2d(conv_then_norm(x, "conv1", "bn1", 2, 3).relu(), 3, 2, 1)
    for stage, depth in enumerate(depths, start=1):
        for index in range(depth):
            block, stride = f"layer{stage}.{index}", 2 if stage > 1 and index == 0 else 1
            y = conv_then_norm(x, f"{block}.conv1", f"{block}.bn1", stride, 1).relu()
            y = conv_then_norm(y, f"{block}.conv2", f"{block}.bn2", 1, 1)
            if stride == 2:
                x = conv_then_norm(x, f"{block}.downsample.0", f"{block}.downsample.1", 2, 0)
            x = (x + y).relu()
    pooled = functional.adaptive_avg_pool2d(x, 1).flatten(1)
    return functional.linear(pooled, weights["fc.weight"], weights["fc.bias"])
