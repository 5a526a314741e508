//! ONNX files, tracing, and the executor. `scripts/check_onnx_nodes.py` holds each operator to ONNX's own tests.

mod files;
mod fusion;
mod models;
mod operators;
#[path = "../../../src/onnx/proto.rs"]
mod proto;
mod text;
mod tracing;

use anydnn::graph::Model;

use crate::autograd::assert_close;
use crate::autograd::checkpoint::Folder;

fn fixture(name: &str) -> Vec<u8> {
    std::fs::read(format!("{}/tests/fixtures/onnx/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

/// Those that a run takes, after fusion.
fn operators(model: &Model) -> String {
    Vec::from_iter(model.nodes().unwrap().iter().map(|node| node.operator().to_owned())).join(" ")
}
