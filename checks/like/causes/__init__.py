"""Why a kernel fails against its reference: models of faults, fitted to its wrong numbers."""
