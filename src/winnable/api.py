"""Every public name. Importing this module also registers every type that a model file may hold."""

from winnable.data.simulate import simulate_campaign
from winnable.decisions.allocation import Allocation, allocate
from winnable.decisions.planning import ExperimentPlan, plan_experiment
from winnable.decisions.policy import PolicyValue, policy_value
from winnable.errors import AssignmentError, ClusterError, InputError, LeakError, ModelFileError, WinnableWarning
from winnable.evaluation.design.balance import balance
from winnable.evaluation.metrics import (
    auuc_score,
    average_effect,
    best_cutoff,
    compare_scores,
    group_effects,
    heterogeneity_test,
    joint_uplift_curve,
    qini_curve,
    uplift_at,
    uplift_by_decile,
    uplift_calibration,
    uplift_curve,
)
from winnable.evaluation.secondary.arms import compare_arms, factorial_effects
from winnable.evaluation.secondary.guardrails import guardrail_effects
from winnable.evaluation.secondary.projection import best_linear_projection
from winnable.evaluation.secondary.receipt import effect_if_received
from winnable.evaluation.secondary.risk import effects_by_risk
from winnable.evaluation.secondary.sensitivity import confounding_sensitivity
from winnable.evaluation.secondary.subgroups import subgroup_effects
from winnable.evaluation.survival import survival_curves, survival_outcome
from winnable.explain.contributions import uplift_contributions, uplift_importance
from winnable.explain.customer_types import customer_type_shares
from winnable.explain.dependence import uplift_along
from winnable.explain.policy import policy_tree
from winnable.explain.profiles import uplift_profiles
from winnable.export.sql import to_sql
from winnable.io import read_table
from winnable.io.datasets import load_hillstrom
from winnable.io.model_file import load
from winnable.report.analysis import Analysis, analyze
from winnable.uplift.auto.estimator import AutoUplift
from winnable.uplift.boosting import UpliftBoosting
from winnable.uplift.forest.estimator import UpliftForest
from winnable.uplift.meta.class_transformation import ClassTransformation
from winnable.uplift.meta.dr_learner import DRLearner
from winnable.uplift.meta.r_learner import RLearner
from winnable.uplift.meta.s_learner import SLearner
from winnable.uplift.meta.two_model import TwoModel
from winnable.uplift.meta.x_learner import XLearner
from winnable.uplift.svm.estimator import UpliftSVM
from winnable.uplift.tree.estimator import UpliftTree
from winnable.wallet.attainable.model import AttainableSpend
from winnable.wallet.latent.model import LatentTargetModel
from winnable.wallet.latent.views import View
from winnable.wallet.money.model import WalletModel
from winnable.wallet.rollup import rollup

__all__ = [
    "Allocation",
    "Analysis",
    "AssignmentError",
    "AttainableSpend",
    "AutoUplift",
    "ClassTransformation",
    "ClusterError",
    "DRLearner",
    "ExperimentPlan",
    "InputError",
    "LatentTargetModel",
    "LeakError",
    "ModelFileError",
    "PolicyValue",
    "RLearner",
    "SLearner",
    "TwoModel",
    "UpliftBoosting",
    "UpliftForest",
    "UpliftSVM",
    "UpliftTree",
    "View",
    "WalletModel",
    "WinnableWarning",
    "XLearner",
    "allocate",
    "analyze",
    "auuc_score",
    "average_effect",
    "balance",
    "best_cutoff",
    "best_linear_projection",
    "compare_arms",
    "compare_scores",
    "confounding_sensitivity",
    "customer_type_shares",
    "effect_if_received",
    "effects_by_risk",
    "factorial_effects",
    "group_effects",
    "guardrail_effects",
    "heterogeneity_test",
    "joint_uplift_curve",
    "load",
    "load_hillstrom",
    "plan_experiment",
    "policy_tree",
    "policy_value",
    "qini_curve",
    "read_table",
    "rollup",
    "simulate_campaign",
    "subgroup_effects",
    "survival_curves",
    "survival_outcome",
    "to_sql",
    "uplift_along",
    "uplift_at",
    "uplift_by_decile",
    "uplift_calibration",
    "uplift_contributions",
    "uplift_curve",
    "uplift_importance",
    "uplift_profiles",
]
