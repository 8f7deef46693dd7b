"""The safety checks: one module for each command, and `isolation` for what they share."""
