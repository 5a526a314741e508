//! Any of the maps along the axes, for tensor operations.

use super::{AxisMap, AxisRules, Padding, Resampling, Result};
use crate::memory::AsWritten;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Rules {
    Resample(Resampling),
    Pad(Padding),
    #[cfg(feature = "onnx")]
    Resize(super::resize::Resizing),
}

impl AxisRules for Rules {
    fn name(&self) -> &'static str {
        match self {
            Rules::Resample(_) => "interpolate",
            Rules::Pad(rules) => rules.name(),
            #[cfg(feature = "onnx")]
            Rules::Resize(rules) => rules.name(),
        }
    }

    fn maps(&self, dims: &[usize]) -> Result<Vec<AxisMap>> {
        match self {
            Rules::Resample(rules) => rules.maps(dims),
            Rules::Pad(rules) => rules.maps(dims),
            #[cfg(feature = "onnx")]
            Rules::Resize(rules) => rules.maps(dims),
        }
    }

    fn fill(&self) -> f32 {
        if let Rules::Pad(rules) = self { rules.fill() } else { 0.0 }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Remapping {
    pub src: AsWritten,
    pub rules: Rules,
}

super::remapping!(Remapping);
