//! Elements as little-endian bytes.

use std::io::{self, Write};

use anydnn_kernels::f16;

use crate::Tensor;
use crate::memory::DType;

/// Writes the elements of `tensor` in row-major order, as `dtype`, which must hold them.
pub fn write_elements(tensor: &Tensor, dtype: DType, file: &mut impl Write) -> io::Result<()> {
    let no_room = |error| io::Error::new(io::ErrorKind::OutOfMemory, error);
    match dtype {
        DType::I64 => write_each(file, &tensor.to_vec().map_err(no_room)?, i64::to_le_bytes),
        DType::Bool => {
            write_each(file, &tensor.to_vec().map_err(no_room)?, |value: bool| [value.into()])
        }
        DType::Bf16 => {
            let upper_half = |value: f32| ((value.to_bits() >> 16) as u16).to_le_bytes();
            write_each(file, &tensor.to_values().map_err(no_room)?, upper_half)
        }
        DType::F16 => write_each(file, &tensor.to_values().map_err(no_room)?, |value| {
            f16::round(value).to_le_bytes()
        }),
        DType::I32 => write_each(file, &tensor.to_vec().map_err(no_room)?, |value: i64| {
            (value as i32).to_le_bytes()
        }),
        DType::U8 | DType::I8 => {
            write_each(file, &tensor.to_values().map_err(no_room)?, |value| [value as i32 as u8])
        }
        DType::F32 => write_each(file, &tensor.to_values().map_err(no_room)?, f32::to_le_bytes),
    }
}

pub fn write_each<T: Copy, const N: usize>(
    file: &mut impl Write,
    values: &[T],
    bytes: impl Fn(T) -> [u8; N],
) -> io::Result<()> {
    values.chunks(4096).try_for_each(|run| {
        file.write_all(Vec::from_iter(run.iter().map(|&value| bytes(value))).as_flattened())
    })
}
