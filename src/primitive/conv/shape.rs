//! The one shape check that every pass of a convolution goes through.

use std::fmt;

use anydnn_kernels::conv::{Axis, Geometry};

use super::Conv;
use crate::error::{Result, ensure, error};
use crate::memory::{DType, MemoryDesc};

/// The largest stride or dilation. Plans keep a table entry for each step of either.
const MAX_STEP: usize = 1 << 20;

/// The most elements in a padded row of pixels, along any axis, so that no offset in bytes overflows.
const MAX_EXTENT: u128 = (isize::MAX as u128) >> 3;

/// A checked problem.
#[derive(Clone, Copy, Debug)]
pub(crate) struct ConvShape {
    pub transposed: bool,
    /// Whether the weights have a group axis.
    pub grouped: bool,
    pub spatial_rank: usize,
    /// A deconvolution is the convolution from its destination to its source.
    pub geometry: Geometry,
}

impl Conv {
    pub(crate) fn shape(&self) -> Result<ConvShape> {
        ConvShape::of(self).map_err(|error| error.during(self.primitive_name()))
    }
}

impl ConvShape {
    fn of(conv: &Conv) -> Result<ConvShape> {
        let Conv { transposed, src, weights, .. } = conv;
        let rank = src.len();
        ensure!(
            (3..=5).contains(&rank),
            ShapeMismatch,
            "src",
            "dims [N, C] and 1 to 3 spatial ones",
            "{src:?}"
        );
        let has_group_axis = weights.len() == rank + 1;
        ensure!(
            weights.len() == rank || has_group_axis,
            ShapeMismatch,
            "weights",
            "{rank} axes as in src {src:?}, or one more for groups",
            "{weights:?}"
        );
        ensure!(!weights.contains(&0), ShapeMismatch, "weights", "no empty axis", "{weights:?}");
        ensure!(
            !src[1..].contains(&0),
            ShapeMismatch,
            "src",
            "no empty axis but the batch",
            "{src:?}"
        );
        MemoryDesc::row_major(src, DType::F32).map_err(|error| error.about("src"))?;
        MemoryDesc::row_major(weights, DType::F32).map_err(|error| error.about("weights"))?;

        // Kernels pad a channel axis to 16.
        MemoryDesc::row_major([&weights[..], &[16]].concat(), DType::F32)
            .map_err(|error| error.about("padded weights"))?;

        let groups = conv.groups.unwrap_or(if has_group_axis { weights[0] } else { 1 });
        let src_channels = src[1];
        let first = weights[0];
        if has_group_axis {
            ensure!(
                groups == first,
                InvalidArgument,
                "groups",
                "{first}, as in weights {weights:?}",
                "{groups}"
            );
        }
        let divides = groups > 0 && src_channels % groups == 0 && first % groups == 0;
        ensure!(
            divides,
            InvalidArgument,
            "groups",
            "a divisor of the channels of src {src:?} and weights {weights:?}",
            "{groups}"
        );
        let kernel = &weights[weights.len() + 2 - rank..];
        let per_src = src_channels / groups;
        let per_dst = if has_group_axis { weights[1] } else { first / groups };
        let reads = weights[usize::from(has_group_axis) + 1];
        ensure!(
            reads == per_src,
            ShapeMismatch,
            "weights",
            "{per_src} source channels in a group, for src {src:?} in {groups} group(s)",
            "{weights:?}"
        );

        let spatial_rank = rank - 2;
        let mut axes = [Axis::ABSENT; 3];
        for (index, axis) in axes[3 - spatial_rank..].iter_mut().enumerate() {
            *axis = spatial_axis(conv, index, kernel[index], groups * per_src.max(per_dst))?;
        }
        let (inputs, outputs) = if *transposed { (per_dst, per_src) } else { (per_src, per_dst) };
        let geometry = Geometry { batch: src[0], groups, inputs, outputs, axes };
        let shape = ConvShape {
            transposed: *transposed,
            grouped: has_group_axis || groups > 1,
            spatial_rank,
            geometry,
        };
        MemoryDesc::row_major(shape.dst_dims(), DType::F32).map_err(|error| error.about("dst"))?;
        Ok(shape)
    }

    pub fn axes(&self) -> &[Axis] {
        &self.geometry.axes[3 - self.spatial_rank..]
    }

    /// The dims on the convolution's output side, or on its input side.
    fn side_dims(&self, output: bool) -> Vec<usize> {
        let Geometry { batch, groups, inputs, outputs, .. } = self.geometry;
        let spatial = self.axes().iter().map(|axis| if output { axis.output } else { axis.input });
        [batch, groups * if output { outputs } else { inputs }].into_iter().chain(spatial).collect()
    }

    pub fn src_dims(&self) -> Vec<usize> {
        self.side_dims(self.transposed)
    }

    pub fn dst_dims(&self) -> Vec<usize> {
        self.side_dims(!self.transposed)
    }

    /// `[G, OC/G, IC/G, kernel…]` if `grouped`, else `[OC, IC/G, kernel…]`.
    pub fn weights_dims(&self, grouped: bool) -> Vec<usize> {
        let Geometry { groups, inputs, outputs, .. } = self.geometry;
        let (per_src, per_dst) =
            if self.transposed { (outputs, inputs) } else { (inputs, outputs) };
        let mut dims =
            if grouped { vec![groups, per_dst, per_src] } else { vec![groups * per_dst, per_src] };
        dims.extend(self.axes().iter().map(|axis| axis.kernel));
        dims
    }
}

/// Checks spatial axis `index` and works out the destination's size along it.
fn spatial_axis(conv: &Conv, index: usize, kernel: usize, channels: usize) -> Result<Axis> {
    let rank = conv.src.len() - 2;
    let size = conv.src[2 + index];
    let option = |name: &'static str, values: Option<&Vec<usize>>, default: usize| match values {
        None => Ok(default),
        Some(values) if values.len() == rank => Ok(values[index]),
        Some(values) => Err(error!(
            InvalidArgument,
            name, "{rank} value(s), one for each spatial axis", "{values:?}"
        )),
    };
    let stride = option("stride", conv.stride.as_ref(), 1)?;
    let dilation = option("dilation", conv.dilation.as_ref(), 1)?;
    let before = option("padding", conv.padding.as_ref().map(|[before, _]| before), 0)?;
    let after = option("padding", conv.padding.as_ref().map(|[_, after]| after), 0)?;
    let extra = option("output_padding", conv.output_padding.as_ref(), 0)?;
    for (name, step) in [("stride", stride), ("dilation", dilation)] {
        ensure!((1..=MAX_STEP).contains(&step), InvalidArgument, name, "1 to {MAX_STEP}", "{step}");
    }
    ensure!(
        extra == 0 || conv.transposed,
        InvalidArgument,
        "output_padding",
        "none, as this is not a deconvolution",
        "{extra}"
    );
    ensure!(
        extra < stride.max(dilation),
        InvalidArgument,
        "output_padding",
        "less than the stride {stride} or the dilation {dilation}",
        "{extra}"
    );

    let window = (kernel as u128 - 1) * dilation as u128 + 1;
    let padding = before as u128 + after as u128;
    let padded = if conv.transposed {
        (size as u128 - 1) * stride as u128 + window + extra as u128
    } else {
        size as u128 + padding
    };
    let limit = (MAX_EXTENT / channels as u128).saturating_sub(stride.max(dilation) as u128);
    ensure!(padded < limit, TooLarge, "padding", "a padded size below {limit}", "{padded}");
    let (input, output) = if conv.transposed {
        ensure!(
            padding < padded,
            ShapeMismatch,
            "padding",
            "less than the {padded} outputs of spatial axis {index}",
            "{before} and {after}"
        );
        ((padded - padding) as usize, size)
    } else {
        ensure!(
            window <= padded,
            ShapeMismatch,
            "weights",
            "a dilated kernel within the padded size {padded} of spatial axis {index}",
            "one of {window}"
        );
        (size, (padded - window) as usize / stride + 1)
    };
    Ok(Axis { input, output, kernel, stride, dilation, padding: before })
}

/// benchdnn's descriptor.
impl fmt::Display for ConvShape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let src = self.src_dims();
        let dst = self.dst_dims();
        if self.grouped {
            write!(f, "g{}", self.geometry.groups)?;
        }
        write!(f, "mb{}_ic{}oc{}", src[0], src[1], dst[1])?;
        for (index, (axis, x)) in
            self.axes().iter().zip("dhw"[3 - self.spatial_rank..].chars()).enumerate()
        {
            let Axis { kernel, stride, dilation, padding, .. } = axis;
            let i = src[2 + index];
            let o = dst[2 + index];
            let gaps = dilation - 1;
            write!(f, "_i{x}{i}o{x}{o}k{x}{kernel}s{x}{stride}d{x}{gaps}p{x}{padding}")?;
        }
        Ok(())
    }
}
