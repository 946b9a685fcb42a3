import json

import joblib
import numpy as np
import pandas as pd
import pytest
from synthetic import patients
from typer.testing import CliRunner

import worstgroup as wg
from worstgroup.cli.app import app


def run(line):
    result = CliRunner().invoke(
        app, [*line.split(), "--model", "m.pkl", "--allow-pickle", "--json"]
    )
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


@pytest.mark.parametrize("wards", [("east", "north", "west"), (30, 10, 20)])
@pytest.mark.parametrize("library", ["xgboost", "lightgbm"])
def test_a_file_gives_the_model_the_frame_it_was_fitted_on(library, wards, tmp_path, monkeypatch):
    module = pytest.importorskip(library)
    monkeypatch.chdir(tmp_path)
    table = pd.DataFrame(patients().to_dict(as_series=False)).rename(columns={"age": "age now"})
    table["ward"] = pd.Categorical(np.array(wards)[pd.Categorical(table.ward).codes])
    table["outcome"] = (table.outcome == "sick").astype(int)
    frame, is_train = table[["age now", "ward", "dose"]], table.split == "train"
    if library == "xgboost":
        model = module.XGBClassifier(n_estimators=20, enable_categorical=True, n_jobs=1)
    else:
        model = module.LGBMClassifier(min_data_per_group=5, verbose=-1, n_jobs=1)
    joblib.dump(model.fit(frame[is_train], table.outcome[is_train]), "m.pkl")
    table.to_csv("t.csv", index=False)

    result = run("repair t.csv --label outcome --attributes sex --out run")
    is_right = model.predict(frame) == table.outcome
    assert result["before"]["accuracy"] == pytest.approx(is_right[table.split == "test"].mean())
    run("predict run t.csv --out new.csv")
    in_python = wg.load("run", model=model).predict_proba(frame)[:, 1]
    np.testing.assert_allclose(pd.read_csv("new.csv")["p_1"], in_python, atol=1e-5)
