"""The CUDA backend beside cuML, nvForest and XGBoost on the same device: `make bench-gpu`."""
