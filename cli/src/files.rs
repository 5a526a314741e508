//! `--load` and `--save`.

use std::path::Path;

use anydnn::memory::DType;
use anyhow::{Context, Result, bail, ensure};
use half::{bf16, f16};
use safetensors::tensor::{Dtype, SafeTensors, TensorView};

use crate::check::logical_values;
use crate::job::{Data, Job, Slot};

pub fn load(job: &Job, path: &Path) -> Result<Data> {
    let read = || {
        let bytes = std::fs::read(path)?;
        let file =
            SafeTensors::deserialize(&bytes).context("it is not a whole safetensors file")?;
        Data::new(job, |slot| values(&file, slot))
    };
    read().with_context(|| format!("cannot load {path:?}"))
}

fn values(file: &SafeTensors<'_>, Slot { name, desc, .. }: &Slot) -> Result<Vec<f32>> {
    let dims = desc.dims();
    let tensor = file
        .tensor(name)
        .ok()
        .with_context(|| format!("it has no tensor {name:?}, which should be {dims:?}"))?;
    let without_group_axis = name.ends_with("weights")
        && dims.len() > 3
        && tensor.shape() == [&[dims[0] * dims[1]], &dims[2..]].concat();
    let with_spatial_axes = match (dims, tensor.shape()) {
        ([rows, features], [own, rest @ ..]) => {
            rest.len() > 1 && own == rows && rest.iter().product::<usize>() == *features
        }
        _ => false,
    };
    // What goes by the channel may be a vector, whichever axis that is.
    let is_vector =
        (name.ends_with("bias") || name.ends_with("_scales") || name.ends_with("_zero_points"))
            && tensor.shape() == [desc.element_count()];
    ensure!(
        tensor.shape() == dims || without_group_axis || with_spatial_axes || is_vector,
        "{name}: expected dims {dims:?}, got {:?}",
        tensor.shape()
    );
    fn each<const N: usize>(bytes: &[u8], value: impl Fn([u8; N]) -> f32) -> Vec<f32> {
        bytes.as_chunks().0.iter().copied().map(value).collect()
    }
    Ok(match tensor.dtype() {
        Dtype::F32 => each(tensor.data(), f32::from_le_bytes),
        Dtype::F64 => each(tensor.data(), |bytes| f64::from_le_bytes(bytes) as f32),
        Dtype::BF16 => each(tensor.data(), |bytes| bf16::from_le_bytes(bytes).to_f32()),
        Dtype::F16 => each(tensor.data(), |bytes| f16::from_le_bytes(bytes).to_f32()),
        Dtype::U8 => each(tensor.data(), |bytes| u8::from_le_bytes(bytes).into()),
        Dtype::I8 => each(tensor.data(), |bytes| i8::from_le_bytes(bytes).into()),
        Dtype::I32 => each(tensor.data(), |bytes| i32::from_le_bytes(bytes) as f32),
        Dtype::I64 => each(tensor.data(), |bytes| i64::from_le_bytes(bytes) as f32),
        other => bail!("{name}: expected F32, BF16, F16, F64, U8, I8, I32 or I64, got {other:?}"),
    })
}

pub fn save(job: &Job, data: &Data, path: &Path) -> Result<()> {
    let mut tensors = Vec::new();
    for (slot, buffer) in job.last().outputs.iter().zip(data.results()) {
        let values = logical_values(&slot.desc, buffer)?.into_iter();
        let (dtype, bytes): (_, Vec<u8>) = match slot.desc.dtype() {
            DType::Bf16 => (
                Dtype::BF16,
                values.flat_map(|value| bf16::from_f64(value).to_le_bytes()).collect(),
            ),
            DType::F16 => {
                (Dtype::F16, values.flat_map(|value| f16::from_f64(value).to_le_bytes()).collect())
            }
            DType::U8 => (Dtype::U8, values.map(|value| value as u8).collect()),
            DType::I8 => {
                (Dtype::I8, values.flat_map(|value| (value as i8).to_le_bytes()).collect())
            }
            DType::I32 => {
                (Dtype::I32, values.flat_map(|value| (value as i32).to_le_bytes()).collect())
            }
            _ => (Dtype::F32, values.flat_map(|value| (value as f32).to_le_bytes()).collect()),
        };
        tensors.push((slot, dtype, bytes));
    }
    let views = tensors.iter().map(|(slot, dtype, bytes)| {
        Ok((&slot.name, TensorView::new(*dtype, slot.desc.dims().into(), bytes)?))
    });
    let bytes = safetensors::serialize(views.collect::<Result<Vec<_>>>()?, None)?;

    // Renaming a finished file leaves an earlier one whole if the write fails.
    let mut unfinished = path.as_os_str().to_owned();
    unfinished.push(format!(".{}.tmp", std::process::id()));
    let written =
        std::fs::write(&unfinished, bytes).and_then(|()| std::fs::rename(&unfinished, path));
    written
        .inspect_err(|_| drop(std::fs::remove_file(&unfinished)))
        .with_context(|| format!("cannot save {path:?}"))
}
