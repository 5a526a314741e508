//! The matmul kernel together with the reorders around it.

use anydnn_kernels::epilogue::Epilogue;
use anydnn_kernels::gemm::{BLayout, BatchAxis, Matmul, MatmulShape};
use anydnn_kernels::{Cpu, Resources, Slice, SliceMut};

use super::layouts::{broadcast_stride, matrix_strides, weights_layout};
use crate::error::{Result, ensure};
use crate::memory::MemoryDesc;
use crate::primitive::plan::{Access, PlanInfo, Staging};

/// Something for each matrix of `C = A B`.
#[derive(Clone, Copy)]
pub struct Matrices<T> {
    pub a: T,
    pub b: T,
    pub c: T,
}

/// What the engine must know about a product besides its matrices.
#[derive(Clone, Copy, Default)]
pub struct ProductOptions {
    /// The epilogue reads the output.
    pub accumulates: bool,
    /// The epilogue has operands, so rows and columns cannot trade places.
    pub operands: bool,
    /// The products along the one batch axis are added up.
    pub sums_batch: bool,
    /// The products are scaled by zero, and so must not be read.
    pub skips_products: bool,
    /// B may have a narrower type than an A of f32.
    pub widens: bool,
}

/// `C = A B` for checked descriptors. Unless it must reorder, making one allocates nothing.
pub struct MatmulEngine {
    kernel: Matmul,
    batch: BatchAxes,
    /// The kernel computes `Cᵀ = Bᵀ Aᵀ` instead.
    swapped: bool,
    staging: Matrices<Staging>,
}

/// The batch axes that the kernel loops over, innermost first. Only a second one allocates.
enum BatchAxes {
    None,
    One(BatchAxis),
    Several(Vec<BatchAxis>),
}

impl BatchAxes {
    fn push(&mut self, axis: BatchAxis) {
        match self {
            BatchAxes::None => *self = BatchAxes::One(axis),
            BatchAxes::One(first) => *self = BatchAxes::Several(vec![*first, axis]),
            BatchAxes::Several(axes) => axes.push(axis),
        }
    }

    #[inline]
    fn as_slice(&self) -> &[BatchAxis] {
        match self {
            BatchAxes::None => &[],
            BatchAxes::One(axis) => std::slice::from_ref(axis),
            BatchAxes::Several(axes) => axes,
        }
    }
}

/// The kernel for matrices that it takes just as they are, with nothing to choose or reorder.
#[inline]
pub(super) fn plain_kernel(cpu: Cpu, descs: Matrices<&MemoryDesc>) -> Option<Matmul> {
    let Matrices { a, b, c } = descs;
    let plain = |desc: &MemoryDesc| desc.rank() == 2 && !desc.is_blocked();
    let suits = plain(a)
        && plain(b)
        && plain(c)
        && a.dtype() == b.dtype()
        && matrix_strides(c).column == 1
        && c.dims()[1] > 1;
    suits.then(|| Matmul::new(cpu, matrix_shape(descs, BLayout::Strided(matrix_strides(b))), true))
}

/// One product of a batch.
#[inline]
fn matrix_shape(Matrices { a, b, c }: Matrices<&MemoryDesc>, b_layout: BLayout) -> MatmulShape {
    let m = c.dims()[c.rank() - 2];
    let n = c.dims()[c.rank() - 1];
    let k = a.dims()[a.rank() - 1];
    MatmulShape {
        size: [m, n, k],
        a_dtype: a.dtype().for_kernels(),
        b_dtype: b.dtype().for_kernels(),
        a: matrix_strides(a),
        b: b_layout,
        c_row: matrix_strides(c).row,
        summed: BatchAxis::ONCE,
    }
}

impl MatmulEngine {
    /// Sets the kernel's name in `info`, and adds its scratch and reorders.
    #[inline]
    pub fn new(
        names: Matrices<&'static str>,
        given: Matrices<&MemoryDesc>,
        options: ProductOptions,
        info: &mut PlanInfo,
    ) -> Result<MatmulEngine> {
        let Matrices { a, b, c } = given;
        let is_mixed = a.dtype() != b.dtype();
        ensure!(!is_mixed || options.widens, TypeMismatch, names.b, "the type of {a}", "{b}");
        c.check_writable(names.c)?;
        // A K group is for an instruction that takes both sides narrow.
        let b_layout = weights_layout(info.cpu, b)
            .filter(|layout| !is_mixed || !matches!(layout, BLayout::Panels { k_group: 2.. }));
        // The kernel writes adjacent columns. Adjacent rows will do if it can compute the transpose.
        let may_swap = !options.operands && matches!(b_layout, Some(BLayout::Strided(_)));
        let c_suits = !c.is_blocked()
            && (matrix_strides(c).column == 1 || matrix_strides(c).row == 1 && may_swap);
        if let Some(b_layout) = b_layout
            && !a.is_blocked()
            && c_suits
        {
            let in_place = |desc: &MemoryDesc| Staging::in_place(desc.offset());
            let staging = Matrices { a: in_place(a), b: in_place(b), c: in_place(c) };
            return Ok(MatmulEngine::on_native(given, b_layout, options, staging, info));
        }

        let kept_if = |suits: bool, desc: &MemoryDesc| {
            if suits { desc.at_start() } else { MemoryDesc::row_major(desc.dims(), desc.dtype()) }
        };
        let native = Matrices {
            a: &a.unblocked()?,
            b: &kept_if(b_layout.is_some(), b)?,
            c: &match c.rank() {
                // Rows that are blocked come out of a transposed product as runs, ready to copy.
                2 if may_swap && c.block_size(0) > 1 => MemoryDesc::new(c.dims(), c.dtype(), "ba")?,
                _ => kept_if(c_suits, c)?,
            },
        };
        let staging = Matrices {
            a: Staging::new(names.a, a, native.a, Access::Read, info)?,
            b: Staging::new(names.b, b, native.b, Access::Read, info)?,
            c: Staging::new(names.c, c, native.c, Access::output(options.accumulates), info)?,
        };
        let b_layout = b_layout.unwrap_or(BLayout::Strided(matrix_strides(native.b)));
        Ok(MatmulEngine::on_native(native, b_layout, options, staging, info))
    }

    /// For layouts that the kernel takes.
    #[inline]
    fn on_native(
        native: Matrices<&MemoryDesc>,
        b_layout: BLayout,
        options: ProductOptions,
        staging: Matrices<Staging>,
        info: &mut PlanInfo,
    ) -> MatmulEngine {
        let Matrices { a, b, c } = native;
        let mut shape = matrix_shape(native, b_layout);
        let [m, n, k] = shape.size;
        let k = if options.skips_products { 0 } else { k };
        shape.size = [m, n, k];

        let mut swapped = false;
        if let BLayout::Strided(b_strides) = b_layout {
            let c_strides = matrix_strides(c);
            // A column-major matrix times a vector streams best as a row times a row-major matrix.
            let is_column_major_gemv =
                n == 1 && m > 1 && shape.a.row == 1 && shape.a.column != 1 && c_strides.row == 1;
            swapped = c_strides.column != 1 || is_column_major_gemv && !options.operands;
            if swapped {
                shape = MatmulShape {
                    size: [n, m, k],
                    a_dtype: shape.b_dtype,
                    b_dtype: shape.a_dtype,
                    a: b_strides.transposed(),
                    b: BLayout::Strided(shape.a.transposed()),
                    c_row: c_strides.column,
                    ..shape
                };
            }
        }

        // Batch axes are counted from the end, where the matrices' own two come first.
        const FIRST_BATCH_AXIS: usize = 3;
        let (left, right) = if swapped { (b, a) } else { (a, b) };
        let batch_axis = |count: usize, from_end: usize| BatchAxis {
            count,
            a: broadcast_stride(left, from_end),
            b: broadcast_stride(right, from_end),
            c: broadcast_stride(c, from_end),
        };
        if options.sums_batch {
            shape.summed = batch_axis(a.dims()[0], FIRST_BATCH_AXIS);
        }
        let mut batch = BatchAxes::None;
        for from_end in FIRST_BATCH_AXIS..=c.rank() {
            let axis = batch_axis(c.dims()[c.rank() - from_end], from_end);
            let is_innermost = batch.as_slice().is_empty();
            if axis.count != 1 && !(is_innermost && merge_into_rows(&mut shape, axis)) {
                batch.push(axis);
            }
        }
        let products = batch.as_slice().iter().map(|axis| axis.count).product();
        let kernel = Matmul::new(info.cpu, shape, batch.as_slice().is_empty());
        info.kernel = kernel.name();
        info.scratch = info.scratch.and(kernel.scratch(products));
        MatmulEngine { kernel, batch, swapped, staging }
    }

    /// The slices are the caller's, with their descriptors' offsets before them.
    #[inline]
    pub fn run(
        &self,
        a: Slice<'_>,
        b: Slice<'_>,
        c: SliceMut<'_>,
        epilogue: Epilogue<'_>,
        resources: &mut Resources<'_>,
    ) {
        let resources = &mut resources.reborrow();
        let a = self.staging.a.read(a, resources);
        let b = self.staging.b.read(b, resources);
        let mut c = self.staging.c.open(c, resources);
        let (left, right) = if self.swapped { (b, a) } else { (a, b) };
        self.kernel.run(self.batch.as_slice(), left, right, c.data(), epilogue, resources);
        c.write_back(resources);
    }
}

/// Products that share `B`, and whose rows continue one another, are one taller product. Makes `shape`
/// that one, if the products along `axis` are such.
#[inline]
fn merge_into_rows(shape: &mut MatmulShape, axis: BatchAxis) -> bool {
    let rows = shape.size[0];
    let continues = rows == 1 || axis.a == rows * shape.a.row && axis.c == rows * shape.c_row;
    if axis.b != 0 || !continues {
        return false;
    }
    if rows == 1 {
        shape.a.row = axis.a;
        shape.c_row = axis.c;
    }
    shape.size[0] *= axis.count;
    true
}
