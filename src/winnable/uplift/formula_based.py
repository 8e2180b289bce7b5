"""What the estimators that keep their model as a `Formula` share once they are fitted."""

from winnable.arrays import Floats
from winnable.data.schema import Features
from winnable.formula import Formula
from winnable.storable import require
from winnable.uplift.base import UpliftEstimator


class FormulaUplift(UpliftEstimator):
    """`uplift_` has an output for each treatment."""

    n_jobs: int | None
    uplift_: Formula

    def _formula(self) -> Formula:
        return self.uplift_

    def _predict(self, features: Features) -> Floats:
        return self.uplift_.predict(features, self.n_jobs)

    def _check_learned(self) -> None:
        require(isinstance(self.uplift_, Formula), "its formula is missing")
        self.uplift_.check(self.schema_, len(self.arms_.treatments))
