//! The instruction sets. Each has a vector type, converters, and one table of microkernels.

#[cfg(target_arch = "x86_64")]
mod avx2;
#[cfg(target_arch = "x86_64")]
mod avx512;
#[cfg(target_arch = "aarch64")]
mod neon;
mod portable;

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::OnceLock;

use crate::cpu::tuning::Tuning;
use crate::cpu::{Features, Processor};
use crate::format::{DataType, WeightFormat};
use crate::micro::copy::Converters;
use crate::micro::gemm::GemmKernel;
use crate::micro::{F32Passes, Microkernels, TypedKernels, TypedPasses};

/// Every table, the best first. The last requires nothing.
const TABLES: &[&Microkernels] = &[
    #[cfg(target_arch = "x86_64")]
    &avx512::TABLE_WITH_AMX,
    #[cfg(target_arch = "x86_64")]
    &avx512::TABLE_WITH_BF16,
    #[cfg(target_arch = "x86_64")]
    &avx512::TABLE_WITH_VNNI,
    #[cfg(target_arch = "x86_64")]
    &avx512::TABLE,
    #[cfg(target_arch = "x86_64")]
    &avx2::TABLE_WITH_VNNI,
    #[cfg(target_arch = "x86_64")]
    &avx2::TABLE,
    #[cfg(target_arch = "aarch64")]
    &neon::TABLE_WITH_DOT,
    #[cfg(target_arch = "aarch64")]
    &neon::TABLE,
    &portable::TABLE,
];

/// A table that this processor can run, with its tuning for this processor.
struct Configuration {
    kernels: &'static Microkernels,
    tuning: Tuning,
}

fn configure() -> [Option<Configuration>; TABLES.len()] {
    let features = Features::detect();
    let processor = Processor::detect();
    std::array::from_fn(|index| {
        let kernels = TABLES[index];
        let tuning = (kernels.tuning)(&processor);
        features.contains(kernels.requires).then_some(Configuration { kernels, tuning })
    })
}

/// An instruction set's microkernels, and the proof that this processor can run them.
#[derive(Clone, Copy)]
pub struct Cpu(&'static Configuration);

impl Cpu {
    /// Each instruction set that this processor runs, the best first.
    #[inline]
    pub fn available() -> impl Iterator<Item = Cpu> {
        static CONFIGURATIONS: OnceLock<[Option<Configuration>; TABLES.len()]> = OnceLock::new();
        CONFIGURATIONS.get_or_init(configure).iter().flatten().map(Cpu)
    }

    /// The best one that needs nothing but `allowed`.
    #[inline]
    pub fn best(allowed: Features) -> Cpu {
        let best = Cpu::available().find(|cpu| allowed.contains(cpu.features()));
        best.expect("the portable kernels require nothing")
    }

    /// The features that its kernels use.
    #[inline]
    pub fn features(self) -> Features {
        self.0.kernels.requires
    }

    /// Its table.
    #[inline]
    pub fn kernels(self) -> &'static Microkernels {
        self.0.kernels
    }

    /// The kernels that read `dtype`.
    #[inline]
    pub fn typed(self, dtype: DataType) -> &'static TypedKernels {
        &self.0.kernels.types[dtype as usize]
    }

    #[inline]
    pub(crate) fn typed_passes(self, dtype: DataType) -> &'static TypedPasses {
        &self.typed(dtype).passes
    }

    #[inline]
    pub(crate) fn f32_passes(self) -> &'static F32Passes {
        &self.0.kernels.passes
    }

    /// The copies between f32 and a float or a quantized type.
    #[inline]
    pub(crate) fn converters(self, dtype: DataType) -> &'static Converters {
        match dtype.is_float() {
            true => &self.typed(dtype).converters,
            false => &self.0.kernels.quantized.converters[dtype as usize - DataType::FLOATS.len()],
        }
    }

    /// The GEMM kernel for `format`, which must be ungrouped or have come from
    /// [`gemm::k_group`](crate::gemm::k_group).
    #[inline]
    pub(crate) fn gemm(self, format: WeightFormat) -> &'static GemmKernel {
        let kernel = self.typed(format.dtype).gemm.iter().find(|kernel| kernel.b == format);
        kernel.expect("weights are in a format that the table has")
    }

    /// The f32 values in its vectors.
    #[inline]
    pub(crate) fn lanes(self) -> usize {
        self.typed(DataType::F32).gemm[0].lanes
    }

    #[inline]
    pub(crate) fn tuning(self) -> &'static Tuning {
        &self.0.tuning
    }
}

impl fmt::Debug for Cpu {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Cpu").field(&self.features()).finish()
    }
}

impl PartialEq for Cpu {
    fn eq(&self, other: &Cpu) -> bool {
        std::ptr::eq(self.0, other.0)
    }
}

impl Eq for Cpu {}

impl Hash for Cpu {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.features().hash(state);
    }
}
