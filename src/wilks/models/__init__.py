"""Likelihoods behind one interface: `base.Model` and its `capabilities`, with one subpackage for each kind of model.

Arrays keep the batch on their last axis: a point has shape (coordinates, problems).
"""
