"""Reproduction of Figures 2 to 10 of Xiao et al. (2017), with a check of each claim."""
