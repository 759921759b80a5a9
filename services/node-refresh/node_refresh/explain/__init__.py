"""Answers `plan`, `explain`, `status`, `report` and a dry run, from the reconcilers' checks."""
