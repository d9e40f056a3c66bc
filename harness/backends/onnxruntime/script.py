"""ONNX Runtime in a script. Its arrays are NumPy's, and `onnx` builds the model."""

from ...places.scripts.dialect import Dialect


class Script(Dialect):
    def tensor(self, values: str, dtype: str) -> str:
        if dtype != "bfloat16":
            return values
        self.lifter.module("onnx")
        return f"{values}.astype(onnx.helper.tensor_dtype_to_np_dtype(onnx.TensorProto.BFLOAT16))"
