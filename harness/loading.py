"""Read a scenario's file, and check it and the models that it names."""

import os
from pathlib import Path

from harness import tomlfile
from harness.environment.models.store import check_model
from harness.errors import UsageError
from harness.scenario.catalog import FILE_NAME, misnamed_file
from harness.scenario.checks import check_scenario
from harness.scenario.format import Document, Scenario


def load_scenario(folder: Path) -> Scenario:
    """Load and check the scenario in `folder`, or raise UsageError."""
    folder = Path(os.path.normpath(folder.absolute()))  # Not resolved: a link's own name is the id.
    if misnamed := misnamed_file(folder):
        raise UsageError(f"{misnamed}: a scenario's file must be called exactly {FILE_NAME}. Rename it.")
    text = tomlfile.read_text(folder / FILE_NAME)
    scenario = Scenario(folder, text, tomlfile.parse(text, Document, folder / FILE_NAME))
    for name, variant in scenario.variants.items():
        for key, model in variant.all_models.items():
            try:
                check_model(model, folder)
            except ValueError as error:
                raise UsageError(f"{scenario.file}: variants.{name}.{key}: {error}") from None
    check_scenario(scenario)
    return scenario
