"""Nested GridSearchCV on a scikit-learn pipeline, on every core: COHORT.csv SPLITS.joblib.

SPLITS.joblib contains gdm-train's own grid and splits. This does less than gdm-train: no calibration,
logistic baseline, intervals or Shapley table.
"""

import sys

import joblib
import numpy as np
import pandas as pd
from sklearn.impute import SimpleImputer
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

table = pd.read_csv(sys.argv[1], true_values=["yes"], false_values=["no"])
nested = joblib.load(sys.argv[2])
values, outcomes = table[nested["features"]].to_numpy(float), table["gdm"].to_numpy()
pipeline = make_pipeline(SimpleImputer(strategy="median"), StandardScaler(), SVC(class_weight="balanced"))
grid = [{f"svc__{name}": [value] for name, value in setting.items()} for setting in nested["grid"]]


def run_grid_search(rows, splits):
    relative_splits = [(np.searchsorted(rows, train), np.searchsorted(rows, test)) for train, test in splits]
    return GridSearchCV(pipeline, grid, scoring="roc_auc", cv=relative_splits, n_jobs=-1).fit(
        values[rows], outcomes[rows]
    )


scores = [
    roc_auc_score(outcomes[test], run_grid_search(train, splits).decision_function(values[test]))
    for (train, test), splits in zip(nested["outer"], nested["inner"], strict=False)
]
final = run_grid_search(np.arange(len(table)), nested["inner"][-1])
print(np.mean(scores), final.cv_results_["mean_test_score"].round(4).tolist())
