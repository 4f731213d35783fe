"""Keeps a fit's curvature up to date, in the best form that the fit so far has earned."""

from __future__ import annotations

from adaline_xp._types import Array
from adaline_xp.solvers.newton import curvature
from adaline_xp.solvers.newton.curvature import Curvature
from adaline_xp.solvers.newton.kronecker import Diagonal, FeatureBasis, feature_basis
from adaline_xp.solvers.newton.lending import Loan
from adaline_xp.solvers.newton.objective import Objective
from adaline_xp.solvers.newton.sample import Local, Sampler
from adaline_xp.solvers.newton.schedule import Form, Size

#: A basis of a few directions helps only correlated features, on which a diagonal takes longer.
_PATIENCE = 8


class Estimate:
    """A curvature, to be used from `iteration` until `expires`.

    `age` is the iteration of a cold fit at which the weights move as little as they do now.
    """

    local: Local
    basis: FeatureBasis | None = None
    diagonal: Diagonal | None = None
    #: Whether it is of this fit's own rows and weights.
    measured = False
    damping = 0.0

    def __init__(
        self, objective: Objective, size: Size, form: Form, iteration: int, age: int
    ) -> None:
        self.objective, self.size, self.form, self.iteration = objective, size, form, iteration
        self.expires = iteration + size.lifetime(form, age)
        self._first_pass = objective.n_passes
        #: Whether it has been found not to hold a step away.
        self.doubted = False

    @property
    def lasts(self) -> bool:
        """Whether it serves several iterations, over which L-BFGS corrects it."""
        return self.expires - self.iteration > 1

    def misleads(self, iteration: int) -> bool:
        """Whether its steps have needed so many more trials that a new one would have paid."""
        wasted = self.objective.n_passes - self._first_pass - (iteration - self.iteration)
        rank = self.basis.rank if self.basis else 0
        return wasted > 1 and wasted > self.size.passes(self.form, rank) / 2

    @property
    def curvature(self) -> Curvature:
        raise NotImplementedError

    def penalty_changed(self) -> bool:
        """Follow the change if that is cheap, and say whether it was."""
        return False

    @property
    def sees_every_direction(self) -> bool:
        """If not, it may miss one in which columns nearly cancel."""
        full = self.basis is not None and self.basis.spans_rows
        return full or self.form > Form.KRONECKER

    def loan(self) -> Loan:
        xp, variances = self.objective.xp, self.local.outputs.variances()
        typical = float(xp.sum(variances)) / variances.shape[1]
        scale = self.objective.scaling.scale
        return Loan(self.curvature, self.form, self.sees_every_direction, scale, typical)


class Measured(Estimate):
    """The curvature at some weights.

    `passes` is what it may cost. With `spectral` it is one whose eigenvalues are known.
    """

    measured = True

    def __init__(
        self,
        objective: Objective,
        sampler: Sampler,
        size: Size,
        theta: Array,
        iteration: int,
        age: int,
        passes: float,
        last: Estimate | None,
        spectral: bool = False,
        damping: float = 0.0,
    ) -> None:
        self.basis = last.basis if last else None
        form = max(last.form if last and last.measured else Form.DIAGONAL, size.best_form(passes))
        # At a cold start every row has the same curvature, and the Kronecker form is exact.
        cold = last is None and form is Form.BLOCKS and size.n_outputs > 1
        rank = size.rank(passes)
        if spectral or (cold and rank == size.full_rank):
            form = Form.KRONECKER if rank else Form.DIAGONAL
        elif form is Form.KRONECKER and rank < size.full_rank and age < _PATIENCE:
            form = last.form if last and last.measured else Form.DIAGONAL
        known = self.basis.rank if self.basis else 0
        super().__init__(objective, size, form, iteration, age)
        self.local = sampler.at(objective, theta, size.sample_rows(form, max(rank, known)))
        if damping:
            self.local, self.damping = self.local.damped(damping), damping
        # A basis ages slowly, so it is found again only if that is cheap, or to enlarge it.
        if form is Form.KRONECKER and (rank > known or size.rank(2 + iteration / 2) >= known):
            self.basis = feature_basis(
                self.local, objective.l2, objective.has_bias, objective.isotropic, max(rank, known)
            )
        if form <= Form.KRONECKER:
            self.diagonal = Diagonal(self.local, self.basis, objective.has_bias)
        self._curvature: Curvature | None = None

    @property
    def curvature(self) -> Curvature:
        if self._curvature is None:
            l2 = self.objective.l2
            if self.diagonal:
                self._curvature = self.diagonal.penalised(l2)
            elif self.form is Form.WHOLE:
                self._curvature = curvature.whole(self.local, l2)
            else:
                self._curvature = curvature.blocks(self.local, l2, self.size.block_rows())
        return self._curvature

    def penalty_changed(self) -> bool:
        if self.diagonal:
            self._curvature = None
        return self.diagonal is not None


class Borrowed(Estimate):
    """Another fit's curvature. `local` holds rows of this one's, among which to seek outliers."""

    def __init__(
        self, objective: Objective, size: Size, age: int, loan: Loan, l2: float, local: Local
    ) -> None:
        super().__init__(objective, size, loan.form, 0, age)
        self.local, self._loan, self._curvature = local, loan, loan.converted(objective, l2)

    @property
    def curvature(self) -> Curvature:
        return self._curvature

    @property
    def sees_every_direction(self) -> bool:
        return self._loan.sees_every_direction
