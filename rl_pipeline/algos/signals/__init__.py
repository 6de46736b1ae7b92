"""Learnt reward signals: curiosity, RND and GAIL."""
