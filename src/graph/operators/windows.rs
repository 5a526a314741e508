//! The attributes that place the windows of convolutions and pools.

use super::setup::Setup;
use crate::error::{Result, ensure};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum AutoPad {
    Explicit,
    /// As many outputs as inputs over the stride. If the padding is odd, more goes after.
    SameUpper,
    /// The same with more before.
    SameLower,
}

/// Each list has a value for each spatial axis, or is left out.
#[derive(Clone, Debug)]
pub(crate) struct Windows {
    pub(super) kernel: Option<Vec<usize>>,
    strides: Option<Vec<usize>>,
    dilations: Option<Vec<usize>>,
    /// Before each axis, and then after each.
    pads: Option<Vec<usize>>,
    pub(super) auto_pad: AutoPad,
}

/// The windows on one input. Each list has a value for each spatial axis.
#[derive(Clone, Debug)]
pub(super) struct Placed {
    pub kernel: Vec<usize>,
    pub strides: Vec<usize>,
    pub dilations: Vec<usize>,
    pub before: Vec<usize>,
    pub after: Vec<usize>,
}

impl Placed {
    /// The inputs that a window spans along an axis.
    pub fn extent(&self, axis: usize) -> usize {
        (self.kernel[axis] - 1).saturating_mul(self.dilations[axis]).saturating_add(1)
    }

    /// Shares out the `total` padding of an axis.
    pub fn pad(&mut self, axis: usize, total: usize, rule: AutoPad) {
        self.before[axis] = if rule == AutoPad::SameUpper { total / 2 } else { total.div_ceil(2) };
        self.after[axis] = total - self.before[axis];
    }
}

impl Windows {
    pub(super) fn read(setup: &Setup<'_>) -> Result<Windows> {
        use AutoPad::*;
        let rules = [
            ("NOTSET", None),
            ("", None),
            ("VALID", Some(Explicit)),
            ("SAME_UPPER", Some(SameUpper)),
            ("SAME_LOWER", Some(SameLower)),
        ];
        let rule = setup.choice("auto_pad", &rules)?;
        let pads: Option<Vec<usize>> = setup.optional("pads")?;
        let agree = rule.is_none() || pads.iter().flatten().all(|&pad| pad == 0);
        ensure!(agree, InvalidFile, "pads", "none beside auto_pad", "{pads:?}");
        Ok(Windows {
            kernel: setup.optional("kernel_shape")?,
            strides: setup.optional("strides")?,
            dilations: setup.optional("dilations")?,
            pads,
            auto_pad: rule.unwrap_or(Explicit),
        })
    }

    /// Checks them against a `kernel`, and fills in the defaults. The padding is that of `pads`.
    pub(super) fn explicit(&self, kernel: &[usize]) -> Result<Placed> {
        let rank = kernel.len();
        let declared = self.kernel.as_deref().unwrap_or(kernel);
        ensure!(
            declared == kernel && !kernel.contains(&0),
            ShapeMismatch,
            "kernel_shape",
            "sizes from 1, those of the weights, {kernel:?}",
            "{declared:?}"
        );
        let list = |name: &'static str, given: &Option<Vec<usize>>, len: usize, least: usize| {
            let values = given.clone().unwrap_or_else(|| vec![least; len]);
            let fits = values.len() == len && values.iter().all(|&value| value >= least);
            ensure!(fits, InvalidArgument, name, "{len} from {least}", "{values:?}");
            Ok(values)
        };
        let mut before = list("pads", &self.pads, 2 * rank, 0)?;
        let after = before.split_off(rank);
        let [strides, dilations] = [
            list("strides", &self.strides, rank, 1)?,
            list("dilations", &self.dilations, rank, 1)?,
        ];
        Ok(Placed { kernel: kernel.into(), strides, dilations, before, after })
    }

    /// The same with the padding that an input of `dims` gets.
    pub(super) fn place(&self, dims: &[usize], kernel: &[usize]) -> Result<Placed> {
        ensure!(
            dims.len() == kernel.len() + 2,
            ShapeMismatch,
            "input",
            "dims [N, C] and one for each of the kernel's {kernel:?}",
            "{dims:?}"
        );
        let mut placed = self.explicit(kernel)?;
        if self.auto_pad != AutoPad::Explicit {
            for (axis, &size) in dims[2..].iter().enumerate() {
                let after_last_start = size.saturating_sub(1) % placed.strides[axis] + 1;
                placed.pad(
                    axis,
                    placed.extent(axis).saturating_sub(after_last_start),
                    self.auto_pad,
                );
            }
        }
        Ok(placed)
    }
}
