//! Any bytes as an ONNX model: they are refused, or they load, list and export. `run` caps the memory and the time.
#![no_main]

use anydnn::onnx;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Ok(model) = onnx::load_bytes(bytes) {
        model
            .nodes()
            .unwrap()
            .iter()
            .for_each(|node| assert!(!node.to_string().contains(char::is_control)));
        onnx::load_bytes(&onnx::to_bytes(&model).unwrap()).unwrap();
    }
});
