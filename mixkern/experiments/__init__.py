"""Studies made of many runs: sweeps, the leaderboard, feedback against fixed protocols, and the paper."""
