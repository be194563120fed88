"""A block of rows, whose features offer products and hide how they are stored."""

from xpreg.design.base import Design, Origin, Targets
from xpreg.design.block import Block
from xpreg.design.dense import DenseDesign
from xpreg.design.sparse import SparseDesign

__all__ = ["Block", "DenseDesign", "Design", "Origin", "SparseDesign", "Targets"]
