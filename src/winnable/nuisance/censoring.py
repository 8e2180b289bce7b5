"""A censored outcome, completed for every row by augmented inverse probability weighting.

In each arm, the event, competing events and censoring each have a hazard: a baseline over time, times a cross-fitted
risk from the row's columns. Time is walked in steps. Rows that are still followed are weighted up to stand for rows
like them that were censored, and whatever weight a row has lost or gained is made up from its own hazards. So the
mean is right if either the censoring's hazard or the events' are (Robins and Rotnitzky 1992), and a row that entered
too late to reach the horizon still gives the follow-up that it has.
"""

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import minimize_scalar

from winnable import progress
from winnable.arrays import Booleans, Floats, Integers
from winnable.data.experiment import Experiment
from winnable.data.follow_up import CENSORED, COMPETING, EVENT, CensoredOutcome
from winnable.nuisance.aalen_johansen import from_here_on
from winnable.nuisance.cross_fitting import calibration_cells, cross_fit_mean
from winnable.nuisance.outcome_model import Scale
from winnable.parameters import child_seeds

# Times are rounded to this many steps, with an error that falls as its square.
_MOST_STEPS = 64
# Fewer events than this cannot show whose risk is higher.
_FEWEST_EVENTS = 10
# No row stands for more than this many times what the arm's typical row does.
_LARGEST_WEIGHT = 10.0
_LARGEST_LOG_RISK = 5.0
# A stratum's risk is shrunk towards the arm's as if it had this many more events, just as expected.
_PRIOR_EVENTS = 1.0


def complete_censored(experiment: Experiment, outcome: CensoredOutcome, seed: int, n_jobs: int | None) -> Floats:
    """A value a row whose mean, given any columns and the arm, is that of the outcome had nobody been censored."""
    completed = outcome.span - outcome.loss()
    with progress.task("Allowing for censoring"):
        for arm in np.unique(experiment.arm[outcome.is_lost]):
            rows = np.flatnonzero(experiment.arm == arm)
            weight = experiment.balancing_weights()[rows]
            loss = _completed_loss(experiment.take(rows), outcome.take(rows), weight, seed, n_jobs)
            completed[rows] = outcome.span - loss
    return completed


@dataclass(frozen=True, eq=False)
class _Hazard:
    """Breslow's estimate: a row's probability of the event in a step is its risk times that step's baseline."""

    risk: Floats
    baseline: Floats

    @classmethod
    def fit(cls, rows: Experiment, last: Integers, happened: Booleans, seed: int, n_jobs: int | None) -> "_Hazard":
        """`last` is the last step in which each row was at risk, or -1."""
        weight = rows.weights() * (last >= 0)
        events = np.bincount(last + 1, weight * happened, _MOST_STEPS + 3)[1:]

        def at_risk(risk: Floats) -> Floats:
            return np.maximum(from_here_on(np.bincount(last + 1, weight * risk, len(events) + 1))[1:], 1e-300)

        risk = np.ones(rows.n_rows)
        if np.count_nonzero(happened) >= _FEWEST_EVENTS:
            # Given the baseline, Cox's model is a Poisson regression of events on exposure.
            exposure = np.cumsum(events / at_risk(risk))[last]
            rate = np.divide(happened, exposure, out=np.zeros(len(risk)), where=exposure > 0)
            scale = Scale("poisson", _LARGEST_LOG_RISK)
            # The propensity is left out. It would lend one column's risk to another, such as the date of entry, and
            # rows that never reach the horizon have no follow-up to correct that.
            poisson = replace(rows, y=rate, weight=weight * exposure, propensity=None)
            fitted = cross_fit_mean(poisson, scale, seed, n_jobs)
            log_risk = np.log(np.maximum(fitted, math.exp(-_LARGEST_LOG_RISK)))
            own = float(weight @ (happened * log_risk))
            # That baseline pooled unlike rows, which flattens the risks. The partial likelihood restores their spread.
            power = minimize_scalar(
                lambda power: events @ np.log(at_risk(np.exp(power * log_risk))) - power * own, bounds=(0, 2)
            ).x
            risk = np.exp(power * log_risk)
            if (cell := calibration_cells(rows)).any():
                # A stratum's own events, against those expected of it (a gamma frailty).
                expected = np.bincount(cell, weight * risk * np.cumsum(events / at_risk(risk))[last])
                prior = _PRIOR_EVENTS * weight.mean()
                risk *= ((np.bincount(cell, weight * happened) + prior) / (expected + prior))[cell]
        return cls(risk, events / at_risk(risk))

    def at(self, step: int) -> Floats:
        return np.minimum(self.risk * self.baseline[step], 1.0)


def _completed_loss(
    rows: Experiment, outcome: CensoredOutcome, balance: Floats, seed: int, n_jobs: int | None
) -> Floats:
    step, status, n_steps = _steps(outcome)
    event_seed, rival_seed, censoring_seed = child_seeds(seed, 3)
    event = _Hazard.fit(rows, step, status == EVENT, event_seed, n_jobs)
    rival = _Hazard.fit(rows, step, status == COMPETING, rival_seed, n_jobs)
    # Within a step, events come first.
    is_lost = (status == CENSORED) & (step < n_steps - 1)
    censoring = _Hazard.fit(rows, step - (status != CENSORED), is_lost, censoring_seed, n_jobs)
    own_loss, struck = outcome.loss(), balance * (status == EVENT)
    step_loss = np.bincount(step, struck * own_loss, n_steps) / np.maximum(np.bincount(step, struck, n_steps), 1e-300)

    # `weight` is what a row that is still followed stands for, and `imputed` what is left to its hazards.
    weight, imputed, loss = np.ones(rows.n_rows), np.zeros(rows.n_rows), np.zeros(rows.n_rows)
    uncensored, typical, cell = np.ones(rows.n_rows), 1.0, calibration_cells(rows)
    for index in range(n_steps):
        hazard, ends = event.at(index), (step == index) & (status != CENSORED)
        loss += weight * ends * own_loss + imputed * hazard * step_loss[index]
        imputed *= np.maximum(1 - hazard - rival.at(index), 0.0)
        weight[ends] = 0.0
        if censoring.baseline[index] and (stays := weight * (step > index)).any():
            typical *= float(balance @ stays) / float(balance @ weight)
            before, uncensored = uncensored, uncensored * (1 - censoring.at(index))
            uncensored = np.maximum(uncensored, typical / _LARGEST_WEIGHT)
            followed = stays * before / uncensored
            # Rescaled to keep each stratum's total, which without columns gives its Aalen-Johansen estimate.
            wanted, found = np.bincount(cell, balance * weight), np.bincount(cell, balance * followed)
            followed *= np.divide(wanted, found, out=np.zeros(len(found)), where=found > 0)[cell]
            imputed += weight - followed
            weight = followed
    return loss


def _steps(outcome: CensoredOutcome) -> tuple[Integers, Integers, int]:
    """Each row's last step, how it stood there, and the number of steps. The last step ends at the horizon."""
    time = np.minimum(outcome.time, outcome.horizon)
    status = np.where(outcome.time <= outcome.horizon, outcome.status, CENSORED)
    early = np.sort(time[time < outcome.horizon])
    ends = np.unique(early)
    if len(ends) > _MOST_STEPS:
        ends = early[np.linspace(0, len(early) - 1, _MOST_STEPS + 1).astype(int)]
    ends = np.unique([*ends, outcome.horizon])
    step = np.searchsorted(ends, time)
    # A censoring moves to the nearer end of its step, by the number of rows between, so that the errors cancel.
    below, rank = np.searchsorted(early, ends, "right"), np.searchsorted(early, time, "right")
    moves_back = (status == CENSORED) & (step > 0) & (2 * rank < below[step] + below[step - 1])
    return step - moves_back, status, len(ends)
