"""To be deleted: passes free their own memory."""


def free_memory(runner: object) -> None:
    pass
