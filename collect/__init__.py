"""What happens offline: collection, fitting, evaluation and the report. Used by `escalate run`."""
