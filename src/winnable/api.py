"""Every public name. Importing this module also registers every type that a model file may hold."""

from winnable.errors import AssignmentError, InputError, LeakError, ModelFileError, WinnableWarning
from winnable.evaluation.balance import balance
from winnable.storage.model_file import load

__all__ = ["AssignmentError", "InputError", "LeakError", "ModelFileError", "WinnableWarning", "balance", "load"]
