"""`jobfit setup`: the changes that a site needs, as a plan that is shown before it is carried out."""
