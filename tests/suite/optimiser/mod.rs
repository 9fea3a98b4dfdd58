//! Tests of the optimiser alone. Every other test runs at `-O2` as well.

mod algebra;
mod division;
mod overlaps;
mod shapes;
