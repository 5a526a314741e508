//! The normalizations whose statistics are each sample's own.

use super::{NormBuilder, ScaleAndShift, affine_methods};
use crate::autograd::Parameter;
use crate::error::error;
use crate::nn::{Layer, Module, Visitor};
use crate::{Result, Tensor};

/// Normalizes each group of channels of each image.
///
/// ```
/// use anydnn::{Tensor, nn::{GroupNorm, Layer}};
///
/// let norm = GroupNorm::builder(1, 2).epsilon(0.0).build()?;
/// assert_eq!(norm.forward(&Tensor::from_values([1, 2, 1], &[1.0, 5.0])?)?.to_values()?, [-1.0, 1.0]);
/// # Ok::<(), anydnn::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct GroupNorm {
    affine: ScaleAndShift,
    groups: usize,
}

impl GroupNorm {
    /// Starts a layer for `channels` in `groups`.
    pub fn builder(groups: usize, channels: usize) -> NormBuilder<Self> {
        NormBuilder::new(&[channels], groups)
    }

    affine_methods!();
}

impl NormBuilder<GroupNorm> {
    /// Makes the layer.
    pub fn build(self) -> Result<GroupNorm> {
        let groups = self.groups;
        let channels = self.dims[0];
        if groups == 0 || !channels.is_multiple_of(groups) {
            return Err(error!(
                InvalidArgument,
                "groups", "a divisor of the {channels} channels", "{groups}"
            )
            .during("group_norm"));
        }
        Ok(GroupNorm { affine: self.build_affine()?, groups })
    }
}

impl Layer for GroupNorm {
    fn forward(&self, input: &Tensor) -> Result<Tensor> {
        let [weight, bias] = self.affine.tensors();
        input.group_norm(self.groups, weight.as_ref(), bias.as_ref(), self.affine.epsilon)
    }
}

impl Module for GroupNorm {
    fn visit(&self, visitor: &mut Visitor) {
        self.affine.visit(visitor);
    }
}

/// Normalizes over the last axes.
///
/// ```
/// use anydnn::{Tensor, nn::{LayerNorm, Layer}};
///
/// let norm = LayerNorm::builder([2]).epsilon(0.0).build()?;
/// assert_eq!(norm.forward(&Tensor::from_values([1, 2], &[1.0, 5.0])?)?.to_values()?, [-1.0, 1.0]);
/// # Ok::<(), anydnn::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct LayerNorm {
    affine: ScaleAndShift,
}

impl LayerNorm {
    /// Starts a layer for inputs whose last axes have the sizes `dims`.
    pub fn builder(dims: impl AsRef<[usize]>) -> NormBuilder<Self> {
        NormBuilder::new(dims.as_ref(), 1)
    }

    affine_methods!();
}

impl NormBuilder<LayerNorm> {
    /// Whether an affine layer has a bias. The default is yes.
    pub fn bias(self, bias: bool) -> Self {
        NormBuilder { bias, ..self }
    }

    /// Makes the layer.
    pub fn build(self) -> Result<LayerNorm> {
        Ok(LayerNorm { affine: self.build_affine()? })
    }
}

impl Layer for LayerNorm {
    fn forward(&self, input: &Tensor) -> Result<Tensor> {
        let [weight, bias] = self.affine.tensors();
        input.layer_norm(&self.affine.dims, weight.as_ref(), bias.as_ref(), self.affine.epsilon)
    }
}

impl Module for LayerNorm {
    fn visit(&self, visitor: &mut Visitor) {
        self.affine.visit(visitor);
    }
}

/// Normalizes each channel of each image. It keeps no running statistics.
///
/// ```
/// use anydnn::{Tensor, nn::{InstanceNorm, Layer}};
///
/// let norm = InstanceNorm::builder(1).epsilon(0.0).build()?;
/// assert_eq!(norm.forward(&Tensor::new([[[1.0, 5.0]]])?)?.to_values()?, [-1.0, 1.0]);
/// # Ok::<(), anydnn::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct InstanceNorm {
    affine: ScaleAndShift,
}

impl InstanceNorm {
    /// Starts a layer for this many channels, and any number of spatial axes.
    pub fn builder(channels: usize) -> NormBuilder<Self> {
        NormBuilder::new(&[channels], channels).affine(false)
    }

    affine_methods!();
}

impl NormBuilder<InstanceNorm> {
    /// Makes the layer.
    pub fn build(self) -> Result<InstanceNorm> {
        Ok(InstanceNorm { affine: self.build_affine()? })
    }
}

impl Layer for InstanceNorm {
    fn forward(&self, input: &Tensor) -> Result<Tensor> {
        let [weight, bias] = self.affine.tensors();
        input.instance_norm(weight.as_ref(), bias.as_ref(), self.affine.epsilon)
    }
}

impl Module for InstanceNorm {
    fn visit(&self, visitor: &mut Visitor) {
        self.affine.visit(visitor);
    }
}

/// Divides by the root of the mean square over the last axes. It has no bias.
///
/// ```
/// use anydnn::{Tensor, nn::{Layer, RmsNorm}};
///
/// let norm = RmsNorm::builder([2]).epsilon(0.0).build()?;
/// assert_eq!(norm.forward(&Tensor::new([-4.0, 4.0])?)?.to_values()?, [-1.0, 1.0]);
/// # Ok::<(), anydnn::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct RmsNorm {
    affine: ScaleAndShift,
}

impl RmsNorm {
    /// Starts a layer for inputs whose last axes have the sizes `dims`.
    pub fn builder(dims: impl AsRef<[usize]>) -> NormBuilder<Self> {
        NormBuilder { bias: false, ..NormBuilder::new(dims.as_ref(), 1).epsilon(f32::EPSILON) }
    }

    /// The factors, if the layer is affine.
    pub fn weight(&self) -> Option<&Parameter> {
        self.affine.weight.as_ref()
    }
}

impl NormBuilder<RmsNorm> {
    /// Makes the layer.
    pub fn build(self) -> Result<RmsNorm> {
        Ok(RmsNorm { affine: self.build_affine()? })
    }
}

impl Layer for RmsNorm {
    fn forward(&self, input: &Tensor) -> Result<Tensor> {
        let [weight, _] = self.affine.tensors();
        input.rms_norm(&self.affine.dims, weight.as_ref(), self.affine.epsilon)
    }
}

impl Module for RmsNorm {
    fn visit(&self, visitor: &mut Visitor) {
        self.affine.visit(visitor);
    }
}
