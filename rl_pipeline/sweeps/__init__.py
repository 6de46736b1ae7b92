"""Many runs: planning and launching them, searching, and saying which setting won."""
