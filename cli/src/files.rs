//! `--load` and `--save`.

use std::path::Path;

use anydnn::memory::{DType, MemoryDesc};
use anyhow::{Context, Result, bail, ensure};
use half::{bf16, f16};
use safetensors::tensor::{Dtype, SafeTensors, TensorView};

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

fn values(file: &SafeTensors<'_>, Slot { name, desc }: &Slot) -> Result<Vec<f32>> {
    let dims = desc.dims();
    let tensor = file
        .tensor(name)
        .ok()
        .with_context(|| format!("it has no tensor {name:?}, which should be {dims:?}"))?;
    let without_group_axis = name == "weights"
        && dims.len() > 3
        && tensor.shape() == [&[dims[0] * dims[1]], &dims[2..]].concat();
    let with_spatial_axes = match (dims, tensor.shape()) {
        ([rows, features], [own, rest @ ..]) => {
            rest.len() > 1 && own == rows && rest.iter().product::<usize>() == *features
        }
        _ => false,
    };
    ensure!(
        tensor.shape() == dims || without_group_axis || with_spatial_axes,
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
        other => bail!("{name}: expected F32, BF16, F16 or F64, got {other:?}"),
    })
}

pub fn save(job: &Job, data: &Data, path: &Path) -> Result<()> {
    let mut tensors = Vec::new();
    for (slot, buffer) in job.outputs.iter().zip(&data.outputs) {
        let plain =
            buffer.reorder_to(&MemoryDesc::row_major(slot.desc.dims(), slot.desc.dtype())?)?;
        let (dtype, bytes): (_, Vec<u8>) = match slot.desc.dtype() {
            DType::Bf16 => (
                Dtype::BF16,
                plain.as_slice::<u16>()?.iter().flat_map(|bits| bits.to_le_bytes()).collect(),
            ),
            _ => (
                Dtype::F32,
                plain.as_slice::<f32>()?.iter().flat_map(|value| value.to_le_bytes()).collect(),
            ),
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
