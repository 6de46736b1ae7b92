"""The race: its rules and features, and a simulator to run it on."""
