"""`learn`: the command line of mlagents-learn, translated into our config."""

from rl_pipeline.cli.learn.verb import run

__all__ = ["run"]
