"""Typed SSA over a control-flow graph with block arguments. One structure serves tile IR and lane IR."""
