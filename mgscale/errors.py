"""Errors whose message is written for the user and states the remedy."""


class MgscaleError(Exception):
    """A failure that needs no traceback."""

    exit_status = 1


class Diverged(MgscaleError):
    """The loss is not finite."""


class OutOfDeviceMemory(MgscaleError):
    """A training batch does not fit on the GPU."""


class StorageError(MgscaleError):
    """A server of files fails or refuses. It is no `OSError`, so that it is never taken for a fault of one file."""


class InputError(MgscaleError):
    """Bad usage or bad input."""

    exit_status = 2


class ImageError(InputError):
    """One image cannot be used. The message is the cause alone and names no file."""


class UnsuitableImage(ImageError):
    """A sound file that is not a 2D mammogram for display. It does not count as a failure."""
