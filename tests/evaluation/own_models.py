"""Models as users write them. The tests name them as FILE.py:OBJECT, or take them from here as objects."""

import numpy as np
import torch
from lightgbm import LGBMRegressor
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.compose import ColumnTransformer
from sklearn.decomposition import PCA
from sklearn.ensemble import RandomForestRegressor, StackingRegressor
from sklearn.linear_model import MultiTaskLasso, Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.svm import SVR
from torch import nn

pipeline = make_pipeline(StandardScaler(copy=False), PCA(6), SVR())
lightgbm = LGBMRegressor(n_estimators=15, learning_rate=0.2, num_leaves=4, verbose=-1)
forest = RandomForestRegressor(8, max_depth=3, max_features=0.2, n_jobs=-1)
search = GridSearchCV(KNeighborsRegressor(algorithm="kd_tree"), {"n_neighbors": [5, 9]}, cv=2)
stack = StackingRegressor([("ridge", Ridge(100))], cv=2)
joint = make_pipeline(StandardScaler(), MultiTaskLasso(0.1, tol=0.01))
halves = [
    ("first", FunctionTransformer(lambda x: np.tanh(x)), slice(0, None, 2)),
    ("second", FunctionTransformer(lambda x: x / 2), slice(1, None, 2)),
]
lambdas = make_pipeline(ColumnTransformer(halves), Ridge(100))


class Solution:
    def __init__(self, weights):
        self.weights = weights


class LeastSquares:
    """It knows nothing of scikit-learn, and fitting makes an object of another class."""

    def fit(self, features, targets):
        self.solution = Solution(
            np.linalg.solve(features.T @ features + 100 * np.eye(features.shape[1]), features.T @ targets)
        )

    def predict(self, features):
        return features @ self.solution.weights


class Shrunk(RegressorMixin, BaseEstimator):
    def __init__(self, share=0.5):
        self.share = share

    def fit(self, features, targets):
        self.ridge_ = Ridge(100).fit(features, targets, np.random.rand(len(targets)))
        return self

    def predict(self, features):
        return self.share * self.ridge_.predict(features)


class Convolution(nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        self.layers = nn.Sequential(nn.LazyConv1d(16, 8, stride=8), nn.BatchNorm1d(16), nn.ReLU(), nn.Dropout(0.2))
        self.head = nn.Linear(16, outputs)
        self.register_buffer("gain", torch.ones(1, dtype=torch.bfloat16))

    def forward(self, windows):
        return self.gain * self.head(self.layers(windows.mT).mean(-1))


class Projected(nn.Module):
    """Its random matrices are not among its weights."""

    def __init__(self, inputs, outputs):
        super().__init__()
        self.matrix = (torch.randn(inputs, 32) + torch.tensor(np.random.randn(inputs, 32)).float()) / inputs**0.5
        self.head = nn.Linear(32, outputs)

    def forward(self, windows):
        return self.head(windows.mean(1) @ self.matrix)


class Recurrent(nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        self.gru = nn.GRU(inputs, 16, num_layers=2, dropout=0.1, batch_first=True)
        self.head = nn.Linear(16, outputs)

    def forward(self, windows):
        return self.head(self.gru(windows[:, :: windows.shape[1] // 4])[0].mean(1))
