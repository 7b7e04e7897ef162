import os

# The OpenMP threads of XGBoost, LightGBM and scikit-learn would spin while other workers occupy the cores.
# A runtime reads this when it is loaded, which is after this module.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")
