"""Our answers beside scikit-learn's own."""

import numpy as np
import pytest
from skl2onnx import to_onnx
from skl2onnx.common.data_types import FloatTensorType, Int64TensorType, StringTensorType
from sklearn.cluster import KMeans
from sklearn.compose import ColumnTransformer
from sklearn.datasets import load_digits
from sklearn.ensemble import IsolationForest, RandomForestClassifier, RandomForestRegressor
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import LinearSVC, OneClassSVM

from tests.support.onnx_models import picture

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

PIXELS, DIGITS = load_digits(return_X_y=True)
PIXELS = PIXELS.astype(np.float32)
TRAINING, UNSEEN = slice(300), PIXELS[1000:1100]
WORDS = np.array(["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"])
ABC = np.random.default_rng(0).normal(size=(100, 3)).astype(np.float32)
TARGET = ABC @ np.array([1, -2, 0.5], np.float32)
CLASSIFIERS = {
    "scaled": lambda: make_pipeline(StandardScaler(), LogisticRegression()),
    "forest": lambda: RandomForestClassifier(9, random_state=0),
    "network": lambda: MLPClassifier([20], max_iter=40, random_state=0),
}


def lists(rows):
    return [{"xs": row.tolist()} for row in rows]


def fields(rows):
    return [dict(zip("abc", row.tolist(), strict=True)) for row in rows]


def assert_agrees(answers, classifier, rows):
    assert [each["label"] for each in answers] == classifier.predict(rows).tolist()
    scores = classifier.predict_proba(rows).max(axis=1)
    assert [each["score"] for each in answers] == pytest.approx(scores, abs=1e-4)


@pytest.mark.parametrize("kind", CLASSIFIERS)
@pytest.mark.parametrize(
    ("classes", "zipmap"), [(DIGITS, True), (DIGITS * 3 + 1, False), (WORDS[DIGITS], False)]
)
def test_digits_as_numbers(ask, kind, classes, zipmap):
    trained = CLASSIFIERS[kind]().fit(PIXELS[TRAINING], classes[TRAINING])
    model = to_onnx(trained, PIXELS[:1], options={"zipmap": zipmap})
    assert_agrees(ask(model, "input: xs", *lists(UNSEEN)), trained, UNSEEN)


def test_digits_as_pictures_with_a_file_of_labels(ask, tmp_path):
    trained = CLASSIFIERS["scaled"]().fit(PIXELS[TRAINING], DIGITS[TRAINING])
    (tmp_path / "l.txt").write_text("\n".join(WORDS))
    pictures = [picture(row.reshape(8, 8) * 15) for row in UNSEEN]
    step = "input: content, labels: l.txt, size: 8, pixels: [0, 17]"
    answers = ask(to_onnx(trained, PIXELS[:1]), step, *pictures)
    assert [each["label"] for each in answers] == WORDS[trained.predict(UNSEEN)].tolist()
    scores = trained.predict_proba(UNSEEN).max(axis=1)
    assert [each["score"] for each in answers] == pytest.approx(scores, abs=1e-4)


@pytest.mark.parametrize("kind", CLASSIFIERS)
def test_no_answer_depends_on_the_batch(routing, kind):
    trained = CLASSIFIERS[kind]().fit(PIXELS[TRAINING], WORDS[DIGITS[TRAINING]])
    feed, sent = routing(to_onnx(trained, PIXELS[:1]), "input: xs"), lists(PIXELS[1000:1300])
    alone = [feed.one(each).data for each in sent]
    for size in (2, 17, 300):
        parts = (feed.send(*sent[at : at + size]).data for at in range(0, len(sent), size))
        assert [each for part in parts for each in part] == alone


@pytest.mark.parametrize("make", [GaussianNB, KNeighborsClassifier, LogisticRegression])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_two_classes_in_floats_and_doubles(ask, make, dtype):
    rows = ABC.astype(dtype)
    trained = make().fit(rows, np.where(TARGET > 0, "worn", "well"))
    assert_agrees(ask(to_onnx(trained, rows[:1]), "input: [a, b, c]", *fields(rows)), trained, rows)


@pytest.mark.parametrize(
    "regressor", [LinearRegression(), RandomForestRegressor(5), MLPRegressor(max_iter=20)]
)
@pytest.mark.parametrize("target", [TARGET, np.c_[TARGET, -TARGET]], ids=["one", "two"])
def test_regressors(routing, regressor, target):
    model = to_onnx(regressor.fit(ABC, target), ABC[:1])
    feed = routing(model, "input: [a, b, c]")
    sent = fields(ABC)
    alone = [feed.one(each).data["m"]["value"] for each in sent]
    assert np.array(alone) == pytest.approx(regressor.predict(ABC), abs=1e-4)
    assert [each["m"]["value"] for each in feed.send(*sent).data] == alone


@pytest.mark.parametrize(
    "detector", [IsolationForest(n_estimators=3, random_state=0), OneClassSVM()]
)
def test_outlier_detectors(ask, detector):
    model = to_onnx(detector.fit(ABC), ABC[:1], target_opset={"": 17, "ai.onnx.ml": 3})
    rows = ABC * 1.3
    answers = ask(model, "input: [a, b, c]", *fields(rows))
    assert [each["label"] for each in answers] == detector.predict(rows).tolist()
    scores = detector.decision_function(rows)
    assert [each["score"] for each in answers] == pytest.approx(scores, abs=1e-4)
    named = ask(model, "input: [a, b, c], labels: [odd, normal]", {"a": 9, "b": 9, "c": 9})
    assert named[0]["label"] == "odd"


def test_a_model_with_no_probabilities_scores_by_its_own_measure(ask):
    margin = LinearSVC().fit(ABC, TARGET > 0)
    answers = ask(to_onnx(margin, ABC[:1]), "input: [a, b, c]", *fields(ABC))
    assert [each["label"] for each in answers] == margin.predict(ABC).tolist()
    assert [it["score"] for it in answers] == pytest.approx(margin.decision_function(ABC), abs=1e-4)
    clusters = KMeans(3, n_init=1, random_state=0).fit(ABC)
    answers = ask(to_onnx(clusters, ABC[:1]), "input: [a, b, c]", *fields(ABC))
    assert [each["label"] for each in answers] == clusters.predict(ABC).tolist()
    assert [it["score"] for it in answers] == pytest.approx(
        clusters.transform(ABC).min(1), abs=1e-3
    )


@pytest.fixture(scope="module")
def by_column():
    """Trained on a table of a float, a whole number and a category."""
    kinds = np.where(ABC[:, 2] > 0, "fan", "pump")
    rows = np.array([ABC[:, 0], ABC[:, 1].round().astype(int), kinds], object).T
    steps = [
        ("a", StandardScaler(), [0]),
        ("b", StandardScaler(), [1]),
        ("k", OneHotEncoder(), [2]),
    ]
    trained = make_pipeline(ColumnTransformer(steps), LogisticRegression()).fit(rows, TARGET > 0)
    types = {"a": FloatTensorType, "b": Int64TensorType, "kind": StringTensorType}
    model = to_onnx(trained, initial_types=[(name, it([None, 1])) for name, it in types.items()])
    return model, trained, rows


@pytest.mark.parametrize("given", ["[a, b, kind]", "[kind, a, b]", "{kind: kind, b: b, a: a * 1}"])
def test_one_input_for_each_column(ask, by_column, given):
    model, trained, rows = by_column
    sent = [{"a": float(a), "b": int(b), "kind": str(kind)} for a, b, kind in rows]
    assert_agrees(ask(model, f"input: {given}", *sent), trained, rows)


def test_columns_that_may_be_swapped_are_refused(refusal, by_column):
    assert "name them, as in {a: b, ...}" in refusal(by_column[0], "input: [b, c, kind]")
    assert "also needs its input 'b'" in refusal(by_column[0], "input: {a: a, kind: kind}")


def test_a_reading_that_the_model_refuses_costs_no_other(routing, by_column):
    good = {"a": 1, "b": 1, "kind": "fan"}
    sent = [good, good | {"kind": "lift"}, good, good | {"b": 1.5}, good | {"kind": None}]
    outcome = routing(by_column[0], "input: [a, b, kind]").send(*sent)
    flags = [each.flags[1:] for each in outcome.readings]
    assert flags == [(), ("failed:m",), (), ("unreadable:m",), ("unasked:m",)]
    problems = {each.cause: each for part in outcome.parts for each in part.problems}
    assert "Unknown Category" in problems["failed"].what
    assert "does not fit the model's int64" in problems["unreadable"].what


def test_a_missing_number_is_filled_in_only_by_a_model_that_can(ask, routing):
    sent = [{"a": 1, "c": 2}, {"a": 1, "b": "NaN", "c": 2}, {"kind": "none of them"}]
    filling = make_pipeline(SimpleImputer(), LinearRegression()).fit(ABC, TARGET)
    expected = {"value": pytest.approx(filling.predict([[1, np.nan, 2]])[0], abs=1e-5)}
    assert ask(to_onnx(filling, ABC[:1]), "input: [a, b, c]", *sent) == [expected, expected, None]
    for plain in (LinearRegression(), RandomForestRegressor(3, random_state=0)):
        outcome = routing(to_onnx(plain.fit(ABC, TARGET), ABC[:1]), "input: [a, b, c]").send(*sent)
        assert [each.flags[-2:] for each in outcome.readings] == [("missing:m", "unasked:m")] * 3
        assert not any(part.problems for part in outcome.parts)
