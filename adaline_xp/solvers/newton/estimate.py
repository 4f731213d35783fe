"""Keeps a fit's curvature up to date, in the best form that the fit so far has earned."""

from __future__ import annotations

from adaline_xp._types import Array
from adaline_xp.solvers.newton import curvature
from adaline_xp.solvers.newton.curvature import Curvature
from adaline_xp.solvers.newton.kronecker import Diagonal, FeatureBasis, feature_basis
from adaline_xp.solvers.newton.objective import Objective
from adaline_xp.solvers.newton.sample import Local, Sampler
from adaline_xp.solvers.newton.schedule import Form, Size

#: A basis of a few directions helps only correlated features, on which a diagonal takes longer.
_PATIENCE = 8


class Estimate:
    """The curvature at some weights, to be used until the iteration `expires`.

    `passes` is what it may cost. With `spectral` it is one whose eigenvalues are known.
    """

    def __init__(
        self,
        objective: Objective,
        sampler: Sampler,
        size: Size,
        theta: Array,
        iteration: int,
        passes: float,
        last: Estimate | None,
        spectral: bool = False,
    ) -> None:
        self.objective, self.size, self.iteration = objective, size, iteration
        self.basis: FeatureBasis | None = last.basis if last else None
        form = max(last.form if last else Form.DIAGONAL, size.best_form(passes))
        # At a cold start every row has the same curvature, and the Kronecker form is exact.
        cold = last is None and form is Form.BLOCKS and size.n_outputs > 1
        rank = size.rank(passes)
        if spectral or (cold and rank == size.full_rank):
            form = Form.KRONECKER if rank else Form.DIAGONAL
        elif form is Form.KRONECKER and rank < size.full_rank and iteration < _PATIENCE:
            form = last.form if last else Form.DIAGONAL
        known = self.basis.rank if self.basis else 0
        self.form: Form = form
        self.expires = iteration + size.lifetime(form, iteration)
        self.local: Local = sampler.at(objective, theta, size.sample_rows(form, max(rank, known)))
        # A basis ages slowly, so it is found again only if that is cheap, or to enlarge it.
        if form is Form.KRONECKER and (rank > known or size.rank(2 + iteration / 2) >= known):
            self.basis = feature_basis(
                self.local, objective.l2, objective.has_bias, objective.isotropic, max(rank, known)
            )
        self.diagonal = None
        if form <= Form.KRONECKER:
            self.diagonal = Diagonal(self.local, self.basis, objective.has_bias)
        self._curvature: Curvature | None = None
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
        """Follow the change if that is cheap, and say whether it was."""
        if self.diagonal:
            self._curvature = None
        return self.diagonal is not None

    @property
    def sees_every_direction(self) -> bool:
        """If not, it may miss one in which columns nearly cancel."""
        full = self.basis is not None and self.basis.spans_rows
        return full or self.form > Form.KRONECKER
