# @package _global_
defaults: [/tuned/pettingzoo/ppo]
