//! The layouts of a convolution's tensors: as the caller has them, and as a kernel needs them.

use anydnn_kernels::conv::WeightsLayout;
use anydnn_kernels::{ChannelLayout, LINE};

use super::ConvShape;
use crate::Result;
use crate::memory::{DType, Layout, MemoryDesc};
use crate::primitive::common::layer::LayerNames;
use crate::primitive::plan::{PassKind, Request, Staging};

/// One tensor in both layouts.
pub(super) struct TensorLayouts {
    pub name: &'static str,
    pub given: MemoryDesc,
    pub native: MemoryDesc,
}

impl TensorLayouts {
    /// If the caller has `fixed` no layout, it gets the native one.
    pub fn new(name: &'static str, fixed: Option<MemoryDesc>, native: MemoryDesc) -> Self {
        TensorLayouts { name, given: fixed.unwrap_or_else(|| native.clone()), native }
    }

    pub fn is_staged(&self) -> bool {
        Staging::is_needed(&self.given, &self.native)
    }
}

/// The source or the destination, before a kernel has been chosen.
pub(super) struct Activations {
    name: &'static str,
    dims: Vec<usize>,
    dtype: DType,
    fixed: Option<MemoryDesc>,
}

impl Activations {
    pub fn new(
        name: &'static str,
        layout: &Layout,
        dims: Vec<usize>,
        dtype: DType,
    ) -> Result<Self> {
        Ok(Activations { name, fixed: layout.fixed(name, &dims, dtype)?, dims, dtype })
    }

    /// The layout in which a kernel would need no reorder. *Any* is channels-last: no chain of layers is
    /// faster in blocks, and the kernels can have a different layout on each side.
    pub fn preferred(&self) -> ChannelLayout {
        self.fixed.as_ref().and_then(MemoryDesc::channel_layout).unwrap_or(ChannelLayout::Last)
    }

    /// For a kernel that has it in `layout`.
    pub fn in_layout(&self, layout: ChannelLayout) -> Result<TensorLayouts> {
        let native = MemoryDesc::of_images(&self.dims, self.dtype, layout)?;
        Ok(TensorLayouts::new(self.name, self.fixed.clone(), native))
    }
}

/// The weights that the caller fixed, with a group axis if `shape` has one. *Any* stays `None`.
pub(super) fn fixed_weights(
    shape: &ConvShape,
    request: &Request,
    dtype: DType,
) -> Result<Option<MemoryDesc>> {
    let name = LayerNames::of(request.pass).weights;
    let lacks_group_axis = shape.grouped && request.weights.rank() == Some(shape.spatial_rank + 2);
    let dims = shape.weights_dims(shape.grouped && !lacks_group_axis);
    match request.weights.fixed(name, &dims, dtype)? {
        Some(flat) if lacks_group_axis => {
            flat.with_groups(shape.geometry.groups).map(Some).map_err(|error| error.about(name))
        }
        fixed => Ok(fixed),
    }
}

/// A kernel's weights layout as a descriptor of the problem's weights.
pub(super) fn native_weights(
    shape: &ConvShape,
    pass: PassKind,
    layout: WeightsLayout,
    dtype: DType,
) -> Result<MemoryDesc> {
    // The axes of the weights before their taps.
    const GROUP: usize = 0;
    const DST_CHANNEL: usize = 1;
    const SRC_CHANNEL: usize = 2;
    let dims = shape.weights_dims(true);

    // A kernel knows the channels as those that it reads and those that it writes. The weight gradient
    // of a deconvolution is that of the convolution from its destination to its source.
    let writes_src =
        pass == PassKind::BackwardData || pass == PassKind::BackwardWeights && shape.transposed;
    let written = if writes_src { SRC_CHANNEL } else { DST_CHANNEL };
    let read = if writes_src { DST_CHANNEL } else { SRC_CHANNEL };

    let line = LINE as u32;
    let (outside_taps, inside_taps, blocks): (&[usize], &[usize], &[(usize, u32)]) = match layout {
        WeightsLayout::GroupLines => (&[GROUP, DST_CHANNEL, SRC_CHANNEL], &[], &[(GROUP, line)]),
        WeightsLayout::ChannelsLast => (&[read], &[GROUP, written], &[]),
        WeightsLayout::Panels { k_group: 1 } => (&[GROUP, written], &[read], &[(written, line)]),
        WeightsLayout::Panels { k_group } => {
            (&[GROUP, written], &[read], &[(written, line), (read, k_group as u32)])
        }
        WeightsLayout::Rows => (&[GROUP, written], &[read], &[]),
    };
    let taps = SRC_CHANNEL + 1..dims.len();
    let order = outside_taps.iter().copied().chain(taps).chain(inside_taps.iter().copied());
    if shape.grouped {
        return MemoryDesc::ordered(&dims, dtype, order, blocks);
    }
    // With one group, its axis can go, and the destination channel stands in where it is blocked.
    let blocks: Vec<_> =
        blocks.iter().map(|&(axis, size)| (axis.max(DST_CHANNEL) - 1, size)).collect();
    let order = order.filter(|&axis| axis != GROUP).map(|axis| axis - 1);
    MemoryDesc::ordered(&dims[1..], dtype, order, &blocks)
}
