"""Other tools' files: ONNX for Unity, MLPlay for MLGame3D, and ML-Agents trainer configs."""
