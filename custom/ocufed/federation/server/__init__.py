"""The server's workflows and components. Jobs name each class in a module of its own, as listed here."""

import sys

from ocufed.federation.server import components, workflows

for _name in ("ledger", "aggregator", "persistor", "pacing"):
    sys.modules[f"{__name__}.{_name}"] = components
for _name in ("enrolment", "arm", "conclusion"):
    sys.modules[f"{__name__}.{_name}"] = workflows
