//! What the tests share: seeded data, poisoned memory, and comparisons.

use anydnn::Isa;
use anydnn::memory::{DType, MemoryDesc, View, ViewMut};
use anydnn::primitive::{PlanInfo, reorder};
use anydnn_testing::{Fenced, Side};
use proptest::test_runner::{Config, RngSeed};

/// The instruction sets to test: those named in `ANYDNN_TEST_ISAS`, which must be there, or else
/// all that can run.
pub fn integer_isas() -> Vec<Isa> {
    let Ok(names) = std::env::var("ANYDNN_TEST_ISAS") else { return Isa::available().collect() };
    let isas: Vec<Isa> = names.split(',').map(|name| name.parse().unwrap()).collect();
    assert!(isas.iter().all(|isa| isa.is_available()), "this CPU cannot run all of {names}");
    isas
}

/// The same without those that differ from another only in how they multiply integers, unless
/// there are no others.
pub fn isas() -> Vec<Isa> {
    let mut isas = integer_isas();
    isas.retain(|isa| {
        !matches!(isa, Isa::Avx2Vnni | Isa::Avx512Vnni | Isa::Avx512Amx | Isa::NeonDot)
    });
    if isas.is_empty() { integer_isas() } else { isas }
}

/// A seeded configuration. `ANYDNN_TEST_PERCENT` scales the cases, and `ANYDNN_TEST_SEED` picks others.
pub fn cases(count: u32) -> Config {
    let setting =
        |name, default| std::env::var(name).map_or(default, |value| value.parse().unwrap());
    Config {
        cases: (u64::from(count) * setting("ANYDNN_TEST_PERCENT", 100)).div_ceil(100) as u32,
        rng_seed: RngSeed::Fixed(setting("ANYDNN_TEST_SEED", 1)),
        failure_persistence: None,
        max_shrink_iters: 300,
        ..Config::default()
    }
}

/// Seeded values between -1 and 1 that bf16 and f16 hold exactly.
pub fn values(len: usize, seed: u64) -> Vec<f32> {
    let mut state = seed.wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let mut next = move || {
        state =
            state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        f32::from_bits((((state >> 40) as f32 + 0.5) / (1 << 23) as f32 - 1.0).to_bits() & !0xffff)
    };
    (0..len).map(|_| next()).collect()
}

/// The largest finite magnitude, or 1.
pub fn magnitude(values: &[f64]) -> f64 {
    values.iter().filter(|value| value.is_finite()).fold(1.0, |most, value| value.abs().max(most))
}

pub fn desc(dims: &[usize], tag: &str) -> MemoryDesc {
    MemoryDesc::new(dims, DType::F32, tag).unwrap()
}

/// Every index of `dims`, in row-major order.
pub fn indices(dims: &[usize]) -> impl Iterator<Item = Vec<usize>> {
    (0..dims.iter().product()).map(|mut at: usize| {
        let mut index = vec![0; dims.len()];
        for axis in (0..dims.len()).rev() {
            (index[axis], at) = (at % dims[axis], at / dims[axis]);
        }
        index
    })
}

/// The side on which tensors and scratch touch a guard page: the end, unless `ANYDNN_TEST_GUARD` is
/// `start`.
fn guarded_side() -> Side {
    if std::env::var("ANYDNN_TEST_GUARD").is_ok_and(|side| side == "start") {
        Side::Start
    } else {
        Side::End
    }
}

/// Scratch in which every number is NaN.
pub fn scratch(info: &PlanInfo) -> Fenced<u8> {
    Fenced::new(0xff, info.scratch_bytes(), guarded_side())
}

/// The poisoned elements on the side of a tensor that has no guard page.
const MARGIN: usize = 19;

/// What stands for NaN among integers.
const POISON: u8 = 85;

/// A tensor between a guard page and a margin of NaN, which shows stray reads in results and stray
/// writes in `values`. At the end of a page it is aligned only by chance.
pub struct Guarded {
    pub desc: MemoryDesc,
    start: usize,
    elements: Elements,
}

impl Clone for Guarded {
    fn clone(&self) -> Self {
        Guarded::new(&self.desc, &self.values())
    }
}

enum Elements {
    F32(Fenced<f32>),
    /// bf16 or f16.
    Bits(Fenced<u16>),
    U8(Fenced<u8>),
    I8(Fenced<i8>),
    I32(Fenced<i32>),
}

/// The number that these bits of an f16 stand for, by the standard's definition.
pub fn f16_value(bits: u16) -> f64 {
    let (exponent, fraction) = (i32::from(bits >> 10 & 31), f64::from(bits & 1023) / 1024.0);
    let magnitude = match exponent {
        0 => fraction / 16384.0,
        31 if fraction == 0.0 => f64::INFINITY,
        31 => f64::NAN,
        _ => (1.0 + fraction) * f64::from(1 << exponent) / 32768.0,
    };
    if bits >> 15 == 1 { -magnitude } else { magnitude }
}

impl Guarded {
    /// All NaN, padding included.
    pub fn poisoned(desc: &MemoryDesc) -> Self {
        let (len, side) = (desc.required_len() + MARGIN, guarded_side());
        let elements = match desc.dtype() {
            DType::F32 => Elements::F32(Fenced::new(f32::NAN, len, side)),
            DType::U8 => Elements::U8(Fenced::new(POISON, len, side)),
            DType::I8 => Elements::I8(Fenced::new(POISON as i8, len, side)),
            DType::I32 => Elements::I32(Fenced::new(POISON.into(), len, side)),
            _ => Elements::Bits(Fenced::new(0x7fc0, len, side)),
        };
        Guarded { desc: desc.clone(), start: if side == Side::End { MARGIN } else { 0 }, elements }
    }

    pub fn new(desc: &MemoryDesc, values: &[f32]) -> Self {
        let (mut tensor, plain) =
            (Guarded::poisoned(desc), MemoryDesc::row_major(desc.dims(), DType::F32).unwrap());
        reorder(View::new(&plain, values).unwrap(), tensor.view_mut()).unwrap();
        tensor
    }

    pub fn random(desc: &MemoryDesc, seed: u64) -> (Self, Vec<f32>) {
        let values = values(desc.element_count(), seed);
        (Guarded::new(desc, &values), values)
    }

    pub fn view(&self) -> View<'_> {
        let inside = self.start..self.start + self.desc.required_len();
        let desc = &self.desc;
        match &self.elements {
            Elements::F32(elements) => View::new(desc, &elements[inside]),
            Elements::Bits(elements) => View::new(desc, &elements[inside]),
            Elements::U8(elements) => View::from_integers(desc, &elements[inside]),
            Elements::I8(elements) => View::from_integers(desc, &elements[inside]),
            Elements::I32(elements) => View::from_integers(desc, &elements[inside]),
        }
        .unwrap()
    }

    pub fn view_mut(&mut self) -> ViewMut<'_> {
        let inside = self.start..self.start + self.desc.required_len();
        let desc = &self.desc;
        match &mut self.elements {
            Elements::F32(elements) => ViewMut::new(desc, &mut elements[inside]),
            Elements::Bits(elements) => ViewMut::new(desc, &mut elements[inside]),
            Elements::U8(elements) => ViewMut::from_integers(desc, &mut elements[inside]),
            Elements::I8(elements) => ViewMut::from_integers(desc, &mut elements[inside]),
            Elements::I32(elements) => ViewMut::from_integers(desc, &mut elements[inside]),
        }
        .unwrap()
    }

    /// All the memory, the margin included.
    pub fn stored(&self) -> Vec<f64> {
        fn widened<T: Copy + Into<f64>>(elements: &[T]) -> Vec<f64> {
            elements.iter().map(|&element| element.into()).collect()
        }
        match &self.elements {
            Elements::F32(elements) => widened(elements),
            Elements::Bits(elements) if self.desc.dtype() == DType::F16 => {
                elements.iter().map(|&bits| f16_value(bits)).collect()
            }
            Elements::Bits(elements) => {
                elements.iter().map(|&bits| f32::from_bits(u32::from(bits) << 16).into()).collect()
            }
            Elements::U8(elements) => widened(elements),
            Elements::I8(elements) => widened(elements),
            Elements::I32(elements) => widened(elements),
        }
    }

    fn is_poison(&self, stored: &[f64]) -> bool {
        let poison = if self.desc.dtype().is_float() { f64::NAN } else { POISON.into() };
        stored.iter().all(|&value| value.is_nan() || value == poison)
    }

    pub fn is_untouched(&self) -> bool {
        self.is_poison(&self.stored())
    }

    /// The elements in row-major order. Asserts that the padding is zero, and that all other memory
    /// is still poisoned.
    pub fn values(&self) -> Vec<f32> {
        self.exact_values().into_iter().map(|value| value as f32).collect()
    }

    /// The same, with every digit of an s32.
    pub fn exact_values(&self) -> Vec<f64> {
        let (mut stored, mut values) = (self.stored(), Vec::new());
        let mut places = vec![(self.start + self.desc.offset(), true)];
        for (axis, &padded) in self.desc.padded_dims().iter().enumerate() {
            let step = |at: usize| {
                let mut index = vec![0; self.desc.rank()];
                index[axis] = at;
                (
                    self.desc.offset_of(index).map_or(0, |offset| offset - self.desc.offset()),
                    at < self.desc.dims()[axis],
                )
            };
            let steps: Vec<_> = (0..padded).map(step).collect();
            places = places
                .iter()
                .flat_map(|place| {
                    steps.iter().map(move |step| (place.0 + step.0, place.1 && step.1))
                })
                .collect();
        }
        for (offset, real) in places {
            let value = std::mem::replace(&mut stored[offset], f64::NAN);
            assert!(real || value == 0.0, "the padding of {} holds {value}", self.desc);
            values.extend(real.then_some(value));
        }
        assert!(self.is_poison(&stored), "memory outside {} was written", self.desc);
        values
    }

    /// Asserts that the elements are `expected`, within `tolerance` of the largest of them or of 1,
    /// and then rounded once.
    #[track_caller]
    pub fn assert_near(&self, expected: &[f64], tolerance: f64, context: &dyn std::fmt::Display) {
        let slack = tolerance * magnitude(expected);
        // The relative and the absolute error of the rounding, and where it saturates.
        let (rounding, step, range) = match self.desc.dtype() {
            DType::Bf16 => (1.0 / 256.0, 0.0, None),
            DType::F16 => (1.0 / 2048.0, f16_value(1), None),
            DType::U8 => (0.0, 0.5, Some((0.0, 255.0))),
            DType::I8 => (0.0, 0.5, Some((-128.0, 127.0))),
            DType::I32 => (0.0, 0.5, Some((i32::MIN.into(), i32::MAX.into()))),
            _ => (0.0, 0.0, None),
        };
        let actual = self.exact_values();
        assert_eq!(actual.len(), expected.len());
        for (at, (&actual, &expected)) in actual.iter().zip(expected).enumerate() {
            let expected = range.map_or(expected, |(low, high)| expected.clamp(low, high));
            let epsilon = slack + step + rounding * (expected.abs() + slack);
            let overflows = self.desc.dtype() == DType::F16 && expected.abs() + slack >= 65520.0;
            assert!(
                approx::abs_diff_eq!(actual, expected, epsilon = epsilon)
                    || actual == expected
                    || overflows && actual == f64::INFINITY.copysign(expected)
                    || actual.is_nan() && expected.is_nan(),
                "{context}: element {at} of {} is {actual}, not {expected}",
                self.desc
            );
        }
    }
}

pub fn bits(values: &[f32]) -> Vec<u32> {
    values.iter().map(|value| value.to_bits()).collect()
}

/// Runs `work` in a pool of `threads`, if the crate has threads.
pub fn on_threads<R: Send>(threads: usize, work: impl FnOnce() -> R + Send) -> R {
    #[cfg(feature = "rayon")]
    return rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap().install(work);
    #[cfg(not(feature = "rayon"))]
    (threads, work()).1
}
