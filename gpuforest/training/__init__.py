"""Training algorithms: data and parameters in, a fitted record out.

A `*Config` holds an estimator's parameters as the user gave them. A `*Params` holds the values that they resolve
to for one data set.
"""
