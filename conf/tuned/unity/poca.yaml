# @package _global_
defaults: [/tuned/unity/ppo]
