//! Tests of the kernels' insides. Their results are tested through `anydnn`.

mod balance;
mod phases;
mod processor;
mod region;
mod tables;
mod tasks;
mod team;
