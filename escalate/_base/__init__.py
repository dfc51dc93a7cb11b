"""What every other folder needs: errors, settings, arrays and the user's own code."""
