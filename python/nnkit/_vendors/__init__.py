"""The compilers of chips' vendors: one package each."""
