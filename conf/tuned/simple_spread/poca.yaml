# @package _global_
defaults: [/tuned/simple_spread/ppo]
