from types import ModuleType


def patch(module: ModuleType) -> None:
    pass
