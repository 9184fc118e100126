"""The exceptions that troupe raises. A lost worker is none of them: the script never sees that."""


class TroupeError(RuntimeError):
    """The base of the others. Each ends the job, since another worker would do no better."""


class UsageError(TroupeError):
    """The script does something that would give a wrong result on several workers."""


class StateError(TroupeError):
    """A checkpoint, or another worker's state, does not fit this script."""


class TrainingError(TroupeError):
    """The loss has stopped being finite."""
