"""Systems scored on the mixtures that a manifest lists, as a speech paper tabulates them."""
