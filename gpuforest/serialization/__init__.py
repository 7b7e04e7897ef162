"""The stored form of a fitted model, in model files and in pickles."""
