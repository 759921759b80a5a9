"""What would happen, for `plan`, `explain`, `status` and a dry run. It changes nothing."""
