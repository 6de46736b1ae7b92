# Your own algorithm class. Every other key here goes to its constructor.
_target_: ???
