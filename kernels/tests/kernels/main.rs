//! Tests of the kernels' insides. Their results are tested through `anydnn`.

mod balance;
mod phases;
mod processor;
mod refusals;
mod region;
mod tables;
mod tasks;
mod team;
