"""ONNX Runtime in a script. Its arrays are NumPy's, and `onnx` builds the model."""

from ...core.seam import Request
from ...places.scripts.dialect import Dialect


class Script(Dialect):
    def settings(self, request: Request) -> list[str]:
        from .ops import use_provider

        provider = getattr(self.backend, "provider", None)
        return [self.lifter.call(use_provider, *provider)] if provider else []

    def tensor(self, values: str, dtype: str) -> str:
        if dtype != "bfloat16":
            return values
        self.lifter.module("onnx")
        return f"{values}.astype(onnx.helper.tensor_dtype_to_np_dtype(onnx.TensorProto.BFLOAT16))"
