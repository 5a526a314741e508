//! The inputs and outputs, in the few types that the benchmark's models have.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Result, bail};
use safetensors::tensor::{Dtype, SafeTensors, TensorView};

pub enum Values {
    Floats(Vec<f32>),
    Integers(Vec<i64>),
}

pub struct Output {
    pub name: String,
    pub dims: Vec<usize>,
    pub values: Vec<f32>,
}

/// Each tensor of a file, as `make` makes it from its dims and values.
pub fn read<T>(
    path: &Path,
    make: impl Fn(&[usize], Values) -> Result<T>,
) -> Result<BTreeMap<String, T>> {
    fn each<T, const N: usize>(bytes: &[u8], value: fn([u8; N]) -> T) -> Vec<T> {
        bytes.as_chunks().0.iter().copied().map(value).collect()
    }
    let bytes = std::fs::read(path)?;
    let tensors = SafeTensors::deserialize(&bytes)?.tensors().into_iter().map(|(name, view)| {
        let values = match view.dtype() {
            Dtype::F32 => Values::Floats(each(view.data(), f32::from_le_bytes)),
            Dtype::I64 => Values::Integers(each(view.data(), i64::from_le_bytes)),
            other => bail!("{name}: expected F32 or I64, got {other:?}"),
        };
        Ok((name, make(view.shape(), values)?))
    });
    tensors.collect()
}

pub fn write(outputs: &[Output], path: &Path) -> Result<()> {
    let bytes = |output: &Output| output.values.iter().flat_map(|x| x.to_le_bytes()).collect();
    let bytes: Vec<Vec<u8>> = outputs.iter().map(bytes).collect();
    let views = outputs.iter().zip(&bytes).map(|(output, bytes)| {
        Ok((&output.name, TensorView::new(Dtype::F32, output.dims.clone(), bytes)?))
    });
    Ok(std::fs::write(path, safetensors::serialize(views.collect::<Result<Vec<_>>>()?, None)?)?)
}
