from . import dask as dask
from . import jackknife as jackknife
from . import losses as losses
from . import metrics as metrics
from . import plot as plot
from .data.packed_bits import PackedBits as PackedBits
from .errors import CellError as CellError
from .errors import ModelFileError as ModelFileError
from .errors import NotCalibratedError as NotCalibratedError
from .estimators.auto import AutoEnsembleClassifier as AutoEnsembleClassifier
from .estimators.auto import AutoEnsembleRegressor as AutoEnsembleRegressor
from .estimators.bagging import BaggingRegressor as BaggingRegressor
from .estimators.boosting_classifier import GradientBoostingClassifier as GradientBoostingClassifier
from .estimators.boosting_regressor import GradientBoostingRegressor as GradientBoostingRegressor
from .estimators.forest_classifier import RandomForestClassifier as RandomForestClassifier
from .estimators.forest_regressor import RandomForestRegressor as RandomForestRegressor
from .estimators.imported import ImportedClassifier as ImportedClassifier
from .estimators.imported import ImportedRegressor as ImportedRegressor
from .estimators.imported import import_model as import_model
from .estimators.loading import load as load
from .inspection.influence import Explanation as Explanation
from .models.prediction import Prediction as Prediction
from .screening import Shortlist as Shortlist
from .screening import screen as screen
from .serialization.legacy_pickle import load_pickle as load_pickle

__version__: str
