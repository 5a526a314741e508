//! A candle tensor as the mask of anydnn's attention.

use anydnn::memory::{DType, MemoryDesc};
use candle_core::{Error, Result, Tensor, bail};

use crate::storage::Operand;

pub enum Mask {
    /// Read where it lies.
    Additive(Tensor),
    /// A copy, because candle's truth values are bytes, which may be other than 0 and 1.
    Boolean { desc: Box<MemoryDesc>, keeps: Vec<bool> },
}

impl Mask {
    pub fn new(mask: &Tensor) -> Result<Mask> {
        if mask.dtype() == candle_core::DType::U8 {
            return Mask::boolean(mask);
        }
        if mask.dtype().is_int() {
            bail!("an attention mask is u8, f32, bf16 or f16, not {}", mask.dtype().as_str());
        }
        // `track_op` would also refuse a mask that depends on variables only through comparisons.
        if !mask.sorted_nodes().is_empty() {
            bail!(
                "fused attention has no gradient for its mask, and this one depends on a variable: \
                 `detach` it, or to train it compose attention from `matmul` and `softmax`"
            );
        }
        Ok(Mask::Additive(mask.clone()))
    }

    fn boolean(mask: &Tensor) -> Result<Mask> {
        // What a broadcast repeats is copied once.
        let mut distinct = mask.detach();
        for axis in 0..mask.rank() {
            if mask.stride()[axis] == 0 && mask.dims()[axis] > 1 {
                distinct = distinct.narrow(axis, 0, 1)?;
            }
        }
        let desc = MemoryDesc::row_major(distinct.dims(), DType::Bool)
            .and_then(|desc| desc.broadcast(mask.dims()))
            .map_err(Error::wrap)?;
        let bytes = distinct.flatten_all()?.to_vec1::<u8>()?;
        let keeps = bytes.into_iter().map(|byte| byte != 0).collect();
        Ok(Mask::Boolean { desc: Box::new(desc), keeps })
    }

    pub fn operand(&self) -> Result<Operand<'_>> {
        match self {
            Mask::Additive(tensor) => Operand::lock(tensor),
            Mask::Boolean { desc, keeps } => Ok(Operand::of_bools(desc, keeps)),
        }
    }
}
