"""The progressively grown GAN of P-CEAD (Gillard et al. 2021), in its GANomaly and Berg forms."""
