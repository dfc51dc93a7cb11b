"""The Berkeley Function Calling Leaderboard: single-turn and multi-turn tasks."""
