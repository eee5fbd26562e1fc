"""The random forest of Dujić Rodić et al., Electronics 11(16):2605, 2022, as a Q policy."""
