//! Walks the table of each instruction set that this processor has, and holds every tile in it to its
//! contract. So listing a tile tests it.
//!
//! Values are small integers, which every type holds and every order of summing gives exactly.

mod depthwise;
mod gemm;

use anydnn_kernels::{Cpu, DataType, Slice, SliceMut, copy};
use anydnn_testing::{Fenced, Side};

/// Each instruction set with each type.
fn cpus_and_types() -> impl Iterator<Item = (Cpu, DataType)> {
    Cpu::available().flat_map(|cpu| DataType::FLOATS.iter().map(move |&dtype| (cpu, dtype)))
}

/// `len` integers from -3 to 3, which differ with the seed.
fn integers(seed: usize, len: usize) -> Vec<f32> {
    let hash = |index: usize| (index as u32 + 7919 * seed as u32).wrapping_mul(0x9e37_79b9) >> 16;
    (0..len).map(|index| (hash(index) % 7) as f32 - 3.0).collect()
}

/// Elements of some type, which end at a guard page.
enum Guarded {
    F32(Fenced<f32>),
    Bf16(Fenced<u16>),
    F16(Fenced<u16>),
}

impl Guarded {
    fn new(dtype: DataType, values: &[f32]) -> Guarded {
        let mut guarded = match dtype {
            DataType::F32 => Guarded::F32(Fenced::new(0.0, values.len(), Side::End)),
            DataType::Bf16 => Guarded::Bf16(Fenced::new(0, values.len(), Side::End)),
            DataType::F16 => Guarded::F16(Fenced::new(0, values.len(), Side::End)),
            other => panic!("no kernel computes in {other:?}"),
        };
        let portable = Cpu::available().last().unwrap();
        copy::convert(portable, Slice::F32(values), guarded.slice());
        guarded
    }

    fn slice(&mut self) -> SliceMut<'_> {
        match self {
            Guarded::F32(data) => SliceMut::F32(data),
            Guarded::Bf16(data) => SliceMut::Bf16(data),
            Guarded::F16(data) => SliceMut::F16(data),
        }
    }

    fn start(&mut self) -> *mut u8 {
        match self {
            Guarded::F32(data) => data.as_mut_ptr().cast(),
            Guarded::Bf16(data) | Guarded::F16(data) => data.as_mut_ptr().cast(),
        }
    }

    fn values(&mut self) -> Vec<f32> {
        let data = self.slice().into_slice();
        (0..data.len()).map(|index| data.get(index)).collect()
    }
}

#[test]
fn each_table_lists_the_types_in_their_order() {
    for (cpu, dtype) in cpus_and_types() {
        let kernels = cpu.typed(dtype).gemm;
        assert!(kernels.iter().all(|kernel| kernel.b.dtype == dtype), "{cpu:?} {dtype:?}");
        assert_eq!(kernels[0].b.k_group, 1);
    }
}

#[test]
fn a_copy_between_equal_types_keeps_every_bit() {
    let from: Vec<u16> = (0..=u16::MAX).collect();
    for cpu in Cpu::available() {
        for len in [from.len(), from.len() - 5] {
            let mut to = vec![0; len];
            copy::convert(cpu, Slice::Bf16(&from[..len]), SliceMut::Bf16(&mut to));
            assert!(to == from[..len], "{cpu:?}");
        }
    }
}
