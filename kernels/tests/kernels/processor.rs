//! What is read from `cpuid`.

use anydnn_kernels::cpu::Processor;

fn l2_kib(cpuid: impl Fn(u32, u32) -> Option<[u32; 4]>) -> Option<usize> {
    Processor::from_cpuid(&cpuid).l2_kib
}

#[test]
fn the_list_of_caches_overrules_the_extended_leaf() {
    let skylake = |leaf, index| match (leaf, index) {
        (4, 0) => Some([0x121, 0x01c0_003f, 0x3f, 0]),
        (4, 1) => Some([0x122, 0x01c0_003f, 0x3f, 0]),
        (4, 2) => Some([0x143, 0x03c0_003f, 0x3ff, 0]),
        (0x8000_0006, _) => Some([0, 0, 0x0100_6040, 0]),
        _ => Some([0; 4]),
    };
    assert_eq!(l2_kib(skylake), Some(1024));
}

#[test]
fn without_a_list_the_extended_leaf_counts() {
    let zen3 = |leaf, _| Some([0, 0, if leaf == 4 { 0 } else { 0x0200_6140 }, 0]);
    assert_eq!(l2_kib(zen3), Some(512));
    assert_eq!(l2_kib(|_, _| Some([0; 4])), None);
    assert_eq!(l2_kib(|_, _| None), None);
}
