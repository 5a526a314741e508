//! The matmul kernel together with the reorders around it.

use anydnn_kernels::epilogue::Epilogue;
use anydnn_kernels::gemm::{BatchAxis, Matmul, MatmulShape, Strides, Weights, prefers_pairs};
use anydnn_kernels::{Cpu, LINE, Resources, Slice, SliceMut};

use crate::error::{Result, ensure};
use crate::memory::{DType, MemoryDesc};
use crate::primitive::PlanInfo;
use crate::primitive::reorder::Staging;

/// What the engine must know about the epilogues that it will get.
#[derive(Clone, Copy, Default)]
pub(super) struct Needs {
    /// They read the output.
    pub accumulates: bool,
    /// They have operands, so rows and columns cannot trade places.
    pub operands: bool,
    /// The products along the one batch axis are added up.
    pub sums_batch: bool,
    /// The products are scaled by zero, and so must not be read.
    pub skips_products: bool,
}

/// `C = A B` for checked descriptors. Unless it must reorder, making one allocates nothing.
#[derive(Debug)]
pub(super) struct Engine {
    kernel: Matmul,
    batch: Vec<BatchAxis>,
    /// The first batch axis, kept apart because there is rarely a second.
    lone_batch: Option<BatchAxis>,
    /// The kernel computes the transpose, because the output's rows are adjacent.
    swapped: bool,
    staging: [Staging; 3],
}

/// The layout that weights of `dims` get when they are *any*.
pub(super) fn packed_weights(
    cpu: Cpu,
    dims: &[usize],
    dtype: DType,
    [depth, columns]: [usize; 2],
) -> Result<MemoryDesc> {
    let blocks = [(columns, LINE as u32), (depth, 2)];
    let blocks = &blocks[..1 + usize::from(prefers_pairs(cpu, dtype.kind(), dims[depth]))];
    MemoryDesc::ordered(dims, dtype, (0..dims.len() - 2).chain([columns, depth]), blocks)
}

#[inline]
fn strides(desc: &MemoryDesc) -> Strides {
    let (rank, size, stride) = (desc.rank(), desc.dims(), desc.strides());
    // The stride of a single row or column is free, and 1 opens the most routes.
    let [row, column] =
        [rank - 2, rank - 1].map(|axis| if size[axis] > 1 { stride[axis] } else { 1 });
    Strides { row, column }
}

/// How the kernel sees `desc`, if it can use it as it is.
#[inline]
fn weights_layout(cpu: Cpu, desc: &MemoryDesc) -> Option<Weights> {
    if !desc.is_blocked() {
        return Some(Weights::Strided(strides(desc)));
    }
    let (k, n, dims, strides) = (desc.rank() - 2, desc.rank() - 1, desc.dims(), desc.strides());
    let has_blocks = |blocks: &[(usize, usize)]| desc.inner_blocks().eq(blocks.iter().copied());
    let steps =
        |axis: usize, block: usize, stride: usize| dims[axis] <= block || strides[axis] == stride;
    let whole_panels = desc.padded_dims()[n].is_multiple_of(LINE) && steps(n, LINE, dims[k] * LINE);
    if has_blocks(&[(n, LINE)]) && whole_panels && steps(k, 1, LINE) {
        Some(Weights::Panels { pairs: false })
    } else if has_blocks(&[(n, LINE), (k, 2)]) && whole_panels && steps(k, 2, 2 * LINE) {
        prefers_pairs(cpu, desc.dtype().kind(), dims[k]).then_some(Weights::Panels { pairs: true })
    } else {
        (has_blocks(&[(k, LINE)]) && steps(n, 1, LINE))
            .then_some(Weights::TransposedPanels { panel_stride: strides[k] })
    }
}

/// The kernel for matrices that it takes just as they are, with nothing to choose or reorder.
#[inline]
pub(super) fn plain_kernel(cpu: Cpu, [a, b, c]: [&MemoryDesc; 3]) -> Option<Matmul> {
    let plain = |desc: &MemoryDesc| desc.rank() == 2 && !desc.is_blocked();
    let suits = plain(a)
        && plain(b)
        && plain(c)
        && a.dtype() == b.dtype()
        && strides(c).column == 1
        && c.dims()[1] > 1;
    suits.then(|| Matmul::new(cpu, matrix_shape([a, b, c], Weights::Strided(strides(b))), true))
}

#[inline]
fn matrix_shape([a, _, c]: [&MemoryDesc; 3], b: Weights) -> MatmulShape {
    let size = [c.dims()[c.rank() - 2], c.dims()[c.rank() - 1], a.dims()[a.rank() - 1]];
    MatmulShape {
        size,
        kind: a.dtype().kind(),
        a: strides(a),
        b,
        c_row: strides(c).row,
        summed: BatchAxis::ONCE,
    }
}

impl Engine {
    /// Sets the kernel's name in `info`, and adds its scratch and reorders.
    #[inline]
    pub fn new(
        names: [&'static str; 3],
        [a, b, c]: [&MemoryDesc; 3],
        needs: Needs,
        info: &mut PlanInfo,
    ) -> Result<Engine> {
        ensure!(a.dtype() == b.dtype(), TypeMismatch, names[1], "the type of {a}", "{b}");
        c.check_writable(names[2])?;
        let layout = weights_layout(info.cpu, b);
        let may_swap = !needs.operands && matches!(layout, Some(Weights::Strided(_)));
        let output_suits =
            !c.is_blocked() && (strides(c).column == 1 || strides(c).row == 1 && may_swap);
        if let (false, Some(layout), true) = (a.is_blocked(), layout, output_suits) {
            return Ok(Engine::lower(
                [a, b, c],
                layout,
                needs,
                [a, b, c].map(Staging::in_place),
                info,
            ));
        }

        let plain = |desc: &MemoryDesc, suits: bool| {
            if suits { desc.at_start() } else { MemoryDesc::row_major(desc.dims(), desc.dtype()) }
        };
        let (native_a, native_b) = (a.unblocked()?, plain(b, layout.is_some())?);
        let native_c = match c.rank() {
            // Rows that are blocked come out of a transposed product as runs, ready to copy.
            2 if may_swap && c.block_size(0) > 1 => MemoryDesc::new(c.dims(), c.dtype(), "ba")?,
            _ => plain(c, output_suits)?,
        };
        let staging = [
            Staging::input(names[0], a, &native_a, info)?,
            Staging::input(names[1], b, &native_b, info)?,
            Staging::output(names[2], c, &native_c, needs.accumulates, info)?,
        ];
        let layout = layout.unwrap_or(Weights::Strided(strides(&native_b)));
        Ok(Engine::lower([&native_a, &native_b, &native_c], layout, needs, staging, info))
    }

    #[inline]
    fn lower(
        [a, b, c]: [&MemoryDesc; 3],
        layout: Weights,
        needs: Needs,
        staging: [Staging; 3],
        info: &mut PlanInfo,
    ) -> Engine {
        let (rank, output) = (c.rank(), strides(c));
        let mut shape = matrix_shape([a, b, c], layout);
        if needs.skips_products {
            shape.size[2] = 0;
        }
        let size @ [_, _, k] = shape.size;
        let mut swapped = false;
        if let Weights::Strided(right) = layout {
            // A matrix whose columns are adjacent, times a vector, streams best as a row times a matrix.
            let by_columns = size[1] == 1
                && size[0] > 1
                && shape.a.row == 1
                && shape.a.column != 1
                && output.row == 1;
            swapped = output.column != 1 || by_columns && !needs.operands;
            if swapped {
                let (a, b) = (right.transposed(), Weights::Strided(shape.a.transposed()));
                shape = MatmulShape {
                    size: [size[1], size[0], k],
                    a,
                    b,
                    c_row: output.column,
                    ..shape
                };
            }
        }

        let stride = |desc: &MemoryDesc, from_end: usize| {
            desc.rank()
                .checked_sub(from_end)
                .filter(|&axis| desc.dims()[axis] > 1)
                .map_or(0, |axis| desc.strides()[axis])
        };
        let batch_axis = |count: usize, from_end: usize| {
            let (left, right) = if swapped { (b, a) } else { (a, b) };
            BatchAxis {
                count,
                a: stride(left, from_end),
                b: stride(right, from_end),
                c: stride(c, from_end),
            }
        };
        if needs.sums_batch {
            shape.summed = batch_axis(a.dims()[0], 3);
        }
        let (mut lone_batch, mut batch, mut products) = (None::<BatchAxis>, Vec::new(), 1);
        for from_end in (3..=rank).filter(|&from_end| c.dims()[rank - from_end] != 1) {
            let (axis, rows) = (batch_axis(c.dims()[rank - from_end], from_end), shape.size[0]);
            let continues_rows =
                rows == 1 || (axis.a, axis.c) == (rows * shape.a.row, rows * shape.c_row);
            if lone_batch.is_none() && axis.b == 0 && continues_rows {
                // Products that share their weights are one taller product.
                (shape.a.row, shape.c_row) =
                    if rows == 1 { (axis.a, axis.c) } else { (shape.a.row, shape.c_row) };
                shape.size[0] *= axis.count;
                continue;
            }
            products *= axis.count;
            match lone_batch {
                None => lone_batch = Some(axis),
                Some(first) => {
                    batch.extend(batch.is_empty().then_some(first).into_iter().chain([axis]))
                }
            }
        }
        let kernel = Matmul::new(info.cpu, shape, lone_batch.is_none());
        (info.kernel, info.scratch) = (kernel.name(), info.scratch.and(kernel.scratch(products)));
        Engine { kernel, batch, lone_batch, swapped, staging }
    }

    #[inline]
    pub fn run(
        &self,
        [a, b]: [Slice<'_>; 2],
        c: SliceMut<'_>,
        epilogue: Epilogue<'_>,
        resources: &mut Resources<'_>,
    ) {
        let resources = &mut resources.reborrow();
        let (a, b) = (self.staging[0].read(a, resources), self.staging[1].read(b, resources));
        let batch = if self.batch.is_empty() { self.lone_batch.as_slice() } else { &self.batch };
        self.staging[2].write(c, resources, |c, resources| {
            self.kernel.run(
                batch,
                if self.swapped { [b, a] } else { [a, b] },
                c,
                epilogue,
                resources,
            );
        });
    }
}
