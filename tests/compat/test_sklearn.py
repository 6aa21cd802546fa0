import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image
from scipy import sparse
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC
from sklearn.utils.estimator_checks import parametrize_with_checks

import visionops as vo
from visionops.compat.sklearn import HogFeatures


class OnTables(HogFeatures):
    """The checks make rows of a few numbers, so each is repeated into an image."""

    def fit(self, X, y=None):
        return super().fit(self.pictures(X), y)

    def transform(self, X):
        return super().transform(self.pictures(X))

    @staticmethod
    def pictures(X):
        if sparse.issparse(X):
            return X
        rows = np.asarray(X, float)
        return np.array([np.resize(np.sin(row) ** 2, (24, 24)) for row in rows]) if rows.ndim == 2 else rows


NOT_FOR_IMAGES = {
    "check_n_features_in": "images have no columns to count",
    "check_n_features_in_after_fitting": "images have no columns to count",
    "check_transformer_general": "it wants an error for another number of columns",
    "check_estimators_empty_data_messages": "it wants scikit-learn's words for a table without columns",
    "check_complex_data": "it wants scikit-learn's words",
    "check_fit2d_predict1d": "it wants scikit-learn's words",
    "check_estimators_nan_inf": "fit reads only the first image; transform refuses such pixels",
}


@pytest.mark.filterwarnings("ignore")
@parametrize_with_checks([OnTables()], expected_failed_checks=lambda _: NOT_FOR_IMAGES)
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, lambda x: vo.hog(x, channel_axis=-1)),
        (
            {"cell_size": 4, "cells_per_block": 3, "bins": 12, "signed": True, "gamma": False, "norm": "l2"},
            lambda x: vo.hog(x, vo.HogSpec(4, 12, 4, 12, True, False, "l2"), channel_axis=-1),
        ),
        (
            {"method": "skimage", "cells_per_block": 3, "gamma": False},
            lambda x: vo.hog(x, vo.HogSpec.from_skimage(), channel_axis=-1),
        ),
        ({"method": "fhog", "cell_size": 6}, lambda x: vo.fhog(x, 6, channel_axis=-1).reshape(len(x), -1)),
    ],
)
def test_each_method(rng, options, expected):
    images = rng.integers(0, 256, (3, 40, 32, 3), np.uint8)
    features = HogFeatures(**options).fit(images)
    assert_array_equal(found := features.transform(images), expected(images))
    assert (found.dtype, len(features.get_feature_names_out())) == (np.float32, found.shape[1])


def test_every_form_of_x_gives_the_same(rng, tmp_path):
    images = rng.integers(0, 256, (70, 24, 32, 3), np.uint8)
    paths = [tmp_path / f"{index}.png" for index in range(len(images))]
    for image, path in zip(images, paths, strict=True):
        Image.fromarray(image).save(path)
    flat, names = images.reshape(len(images), -1), np.array(list(map(str, paths)))
    alpha, planes = np.concatenate([images, images[..., :1]], 3), images.transpose(0, 3, 1, 2)
    pictures = list(map(Image.fromarray, images))
    for given in (list(images), paths, names, names[:, None].astype(object), pictures, flat, list(flat), alpha, planes):
        assert_array_equal(HogFeatures((24, 32)).fit_transform(given), vo.hog(images, channel_axis=-1))


def test_mixed_sizes_are_resized(photo):
    images = [photo, photo[:99, :50, 0], photo[:32, :32] / 255]
    expected = [vo.hog(vo.resize(np.atleast_3d(own), (32, 32), channel_axis=-1), channel_axis=-1) for own in images]
    assert_array_equal(HogFeatures(32).fit_transform(images), expected)


@pytest.mark.slow
def test_a_grid_search_in_two_processes(rng):
    """Stripes of two slants, which one bin cannot tell apart."""
    labels, images = np.arange(40) % 2, []
    for label in labels:
        y, x = np.indices(rng.integers(40, 60, 1).repeat(2))
        angle = np.radians(100 if label else 130)
        images.append(0.5 + 0.4 * np.sin(0.6 * (x * np.cos(angle) + y * np.sin(angle)) + rng.random() * 6))
    grid = {"hogfeatures__cell_size": [4, 8], "hogfeatures__bins": [1, 9]}
    search = GridSearchCV(make_pipeline(HogFeatures(32), LinearSVC()), grid, cv=2, n_jobs=2, error_score="raise")
    assert search.fit(images, labels).best_score_ == 1
    assert search.best_params_["hogfeatures__bins"] == 9


GREY = np.zeros((20, 20), np.uint8)


@pytest.mark.parametrize(
    ("options", "given", "error", "message"),
    [
        ({}, [GREY, GREY[:17]], ValueError, r"X\[1\] is 17x20, but the first image fitted was 20x20; give image_shape"),
        ({}, [GREY, GREY + 200.0], ValueError, r"X\[1\]: float pixels"),
        ({}, [GREY, GREY.astype(int)], TypeError, r"X\[1\] must be uint8"),
        ({}, GREY, ValueError, "flattened images of image_shape"),
        ({}, "cat.jpg", TypeError, "put it in a list"),
        ({}, [], ValueError, "at least one image"),
        ({}, np.array([["a.png", "b.png"]]), ValueError, "one column"),
        ({}, ["missing.png"], FileNotFoundError, "missing.png"),
        ({"cell_size": 16}, [GREY], ValueError, "too small"),
        ({"method": "dlib"}, [GREY], ValueError, "method"),
    ],
)
def test_bad_input(options, given, error, message):
    with pytest.raises(error, match=message):
        HogFeatures(**options).fit_transform(given)
