"""Load a fitted pipeline and call shap on 100 background rows, its default: PIPELINE.joblib CASES.npy.

One case goes to KernelExplainer, which starts sooner than the default explainer, since that compiles
itself first. For more, prints the default explainer's seconds per case, once compiled.
"""

import sys
import time

import joblib
import numpy as np
import shap

pipeline, cohort = joblib.load(sys.argv[1])
cases = np.load(sys.argv[2])


def predict_risk(values):
    return pipeline.predict_proba(values)[:, 1]


if len(cases) == 1:
    explainer = shap.KernelExplainer(predict_risk, shap.sample(cohort, 100))
    print(predict_risk(cases), explainer.shap_values(cases, silent=True))
else:
    explainer = shap.Explainer(predict_risk, cohort)
    explainer(cases[:1])
    start = time.perf_counter()
    explainer(cases[1:], silent=True)
    print((time.perf_counter() - start) / (len(cases) - 1))
