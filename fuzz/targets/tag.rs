//! Any text as a tag: what parses must print a tag of the same layout.
#![no_main]

use anydnn::memory::{DType, MemoryDesc};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Some((&shape, text)) = bytes.split_first() else { return };
    let dims: Vec<usize> = (0..shape % 14).map(|axis| usize::from(shape / 14 + axis) % 5).collect();
    if let Ok(desc) = MemoryDesc::new(&dims, DType::F32, &String::from_utf8_lossy(text)) {
        assert_eq!(MemoryDesc::new(&dims, DType::F32, &desc.tag()).unwrap(), desc);
        if desc.element_count() > 0 {
            let last: Vec<usize> = desc.padded_dims().iter().map(|size| size - 1).collect();
            assert_eq!(desc.offset_of(last).unwrap(), desc.required_len() - 1);
        }
    }
});
