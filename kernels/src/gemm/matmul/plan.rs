//! The route of a product, and its block sizes.

use crate::cpu::tuning;
use crate::format::Strides;
use crate::gemm::{BLayout, k_group, max_dot_columns};
use crate::micro::gemm::STRIP;
use crate::ranges::even_block;
use crate::{Cpu, DataType, LINE, ScratchSize};

/// An axis along which there are several products, with its stride in each operand.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BatchAxis {
    /// The number of products.
    pub count: usize,
    /// The stride in A.
    pub a: usize,
    /// The stride in B.
    pub b: usize,
    /// The stride in C.
    pub c: usize,
}

impl BatchAxis {
    /// An axis that changes nothing.
    pub const ONCE: BatchAxis = BatchAxis { count: 1, a: 0, b: 0, c: 0 };

    /// Where product `index` of `batch` starts in each operand. The first axis varies fastest.
    pub(crate) fn offsets(batch: &[BatchAxis], mut index: usize) -> Offsets {
        let mut start = Offsets::default();
        for axis in batch {
            let digit = index % axis.count;
            index /= axis.count;
            start.a += digit * axis.a;
            start.b += digit * axis.b;
            start.c += digit * axis.c;
        }
        start
    }
}

/// A place in each operand.
#[derive(Default)]
pub(crate) struct Offsets {
    pub a: usize,
    pub b: usize,
    pub c: usize,
}

/// `C = A B`, where A is `m` by `k` and B is `k` by `n`. The columns of C are adjacent.
#[derive(Clone, Copy, Debug)]
pub struct MatmulShape {
    /// `[m, n, k]`.
    pub size: [usize; 3],
    /// The type of A.
    pub a_dtype: DataType,
    /// The type of B. If they differ, one is f32.
    pub b_dtype: DataType,
    /// The layout of A.
    pub a: Strides,
    /// The layout of B.
    pub b: BLayout,
    /// The distance between the rows of C.
    pub c_row: usize,
    /// An axis of products that are added up into one C.
    pub summed: BatchAxis,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Route {
    /// Blocks of B are packed, unless they already are, and stay in the second-level cache.
    Blocked,
    /// B is read once, in place and in the order of its memory.
    FewRows,
    /// Both operands are read along K: A in place, and B from a copy unless it lies that way.
    Dot,
}

impl Route {
    #[inline]
    fn choose(cpu: Cpu, shape: &MatmulShape) -> Route {
        let [m, n, k] = shape.size;
        let has_dot_kernel = [shape.b_dtype, DataType::F32].contains(&shape.a_dtype);
        let has_long_rows = shape.a.column == 1 && k >= tuning::DOT_MIN_K && has_dot_kernel;
        let is_narrow = n <= max_dot_columns(cpu, k);
        match shape.b {
            BLayout::Strided(Strides { row: 1, .. })
                if has_long_rows && m <= tuning::DOT_MAX_ROWS =>
            {
                Route::Dot
            }
            // B may need a copy, as it would for tiles.
            BLayout::Strided(_) if has_long_rows && is_narrow => Route::Dot,
            BLayout::Panels { .. }
                if has_long_rows && is_narrow && m >= n * tuning::DOT_COPY_ROWS_PER_COLUMN =>
            {
                Route::Dot
            }
            BLayout::Strided(Strides { column: 1, .. })
                if m <= STRIP && n >= tuning::FEW_ROWS_MIN_COLUMNS =>
            {
                Route::FewRows
            }
            BLayout::Panels { .. } if m <= STRIP => Route::FewRows,
            _ => Route::Blocked,
        }
    }
}

/// A product with its route chosen. It is cheap to make, and allocates nothing.
#[derive(Clone, Copy, Debug)]
pub struct Matmul {
    pub(super) cpu: Cpu,
    pub(super) shape: MatmulShape,
    pub(super) route: Route,
    /// The K group of B, once it is packed.
    pub(super) k_group: usize,
    /// The length of a block of the sum.
    pub(super) kc: usize,
    /// The most columns in a task.
    pub(super) nc: usize,
    /// The parts of the sum that are tasks of their own.
    pub(super) splits: usize,
}

impl Matmul {
    /// Chooses the route. `is_alone` says that there are no batch axes.
    #[inline]
    pub fn new(cpu: Cpu, shape: MatmulShape, is_alone: bool) -> Matmul {
        use tuning::{GEMM_KC, WIDEST_NR};
        let [m, n, k] = shape.size;
        let route = Route::choose(cpu, &shape);
        let k_group = match shape.b {
            BLayout::Panels { k_group } => k_group,
            BLayout::Strided(_) if route == Route::Blocked && shape.a_dtype == shape.b_dtype => {
                k_group(cpu, shape.b_dtype, k)
            }
            _ => 1,
        };
        let is_deep = is_alone
            && shape.summed.count == 1
            && k >= tuning::SPLIT_K_MIN_K
            && m.saturating_mul(n) <= tuning::SPLIT_K_MAX_OUTPUT
            && n <= tuning::SPLIT_K_MAX_COLUMNS;
        let splits = match route {
            _ if !is_deep => 1,
            // Each strip is a task already, and whole rows stream best.
            Route::Dot => {
                (k / GEMM_KC).min(tuning::SPLIT_K_MAX_SPLITS / m.div_ceil(STRIP).max(1)).max(1)
            }
            _ => (k / GEMM_KC).min(tuning::SPLIT_K_MAX_SPLITS),
        };
        let kc =
            if k <= GEMM_KC { k.max(1) } else { even_block(k.div_ceil(splits), GEMM_KC, LINE) };
        let nc = match route {
            Route::Blocked if n <= WIDEST_NR => WIDEST_NR,
            Route::Blocked => {
                let fitting = cpu.tuning().block_bytes() / (kc * size_of::<f32>());
                fitting.clamp(WIDEST_NR, tuning::GEMM_MAX_NC) / WIDEST_NR * WIDEST_NR
            }
            Route::FewRows => cpu.tuning().few_rows_nc,
            Route::Dot => tuning::DOT_NC,
        };
        Matmul { cpu, shape, route, k_group, kc, nc: nc.min(n.next_multiple_of(LINE)), splits }
    }

    /// The route's name in logs.
    pub fn name(&self) -> &'static str {
        match self.route {
            Route::Blocked if self.splits > 1 => "gemm_deep",
            Route::Blocked => "gemm",
            Route::FewRows => "gemm_few_rows",
            Route::Dot => "gemm_dot",
        }
    }

    /// About how many cycles `products` of this shape take: 16 multiply-adds in each, on whole vectors, and their set-up.
    #[inline]
    pub(super) fn cycles(&self, products: usize) -> usize {
        let [m, n, k] = self.shape.size;
        let each = (m.max(4).saturating_mul(n.max(8)).saturating_mul(k.max(8))) / 16;
        let each = each.saturating_add(tuning::GEMM_START_CYCLES);
        each.saturating_mul(self.shape.summed.count.max(1)).saturating_mul(products)
    }

    /// The rows of partial sums that a task has room for. If that is a strip, each strip is finished
    /// before the next begins.
    #[inline]
    pub(super) fn partial_sum_rows(&self) -> usize {
        let [m, _, k] = self.shape.size;
        if k <= self.kc && self.shape.summed.count <= 1 || self.route == Route::Dot {
            return STRIP;
        }
        (tuning::GEMM_PARTIAL_SUMS / self.nc.max(1)).max(STRIP).min(m)
    }

    #[inline]
    pub(super) fn partial_sums_len(&self) -> usize {
        let [m, _, _] = self.shape.size;
        (self.partial_sum_rows() * self.nc).max(tuning::STAGED_SUMS.min(m.saturating_mul(self.nc)))
    }

    /// Room for the partial sums, a strip of A, and a block of B.
    #[inline]
    pub(super) fn worker_scratch(&self) -> ScratchSize {
        let packed_columns = if self.route == Route::Blocked { self.nc } else { LINE };
        ScratchSize::default()
            .and_each::<f32>(self.partial_sums_len())
            .and_each::<f32>(STRIP * self.kc)
            .and_each::<f32>(packed_columns * self.kc)
    }

    /// The scratch that `products` of this shape need.
    #[inline]
    pub fn scratch(&self, products: usize) -> ScratchSize {
        let [m, n, _] = self.shape.size;
        if m == 0 || n == 0 || products == 0 {
            return ScratchSize::default();
        }
        let split_sums =
            if self.splits > 1 { self.splits * m * n.next_multiple_of(LINE) } else { 0 };
        self.worker_scratch()
            .for_cycles(self.cycles(products))
            .and_shared::<f32>(n)
            .and_shared::<f32>(split_sums)
    }
}
