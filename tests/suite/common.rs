//! What the tests share: seeded data, poisoned memory, and comparisons.

use anydnn::Isa;
use anydnn::memory::{DType, MemoryDesc, View, ViewMut};
use anydnn::primitive::{PlanInfo, reorder};
use anydnn_testing::{Fenced, Side};
use proptest::test_runner::{Config, RngSeed};

/// The instruction sets to test: those named in `ANYDNN_TEST_ISAS`, which must be there, or else
/// all that can run.
pub fn isas() -> Vec<Isa> {
    let Ok(names) = std::env::var("ANYDNN_TEST_ISAS") else { return Isa::available().collect() };
    let isas: Vec<Isa> = names.split(',').map(|name| name.parse().unwrap()).collect();
    assert!(isas.iter().all(|isa| isa.is_available()), "this CPU cannot run all of {names}");
    isas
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

/// Seeded values between -1 and 1 that bf16 holds exactly.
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

/// NaNs on the side of a tensor that has no guard page.
const MARGIN: usize = 19;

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
    Bf16(Fenced<u16>),
}

impl Guarded {
    /// All NaN, padding included.
    pub fn poisoned(desc: &MemoryDesc) -> Self {
        let (len, side) = (desc.required_len() + MARGIN, guarded_side());
        let elements = match desc.dtype() {
            DType::F32 => Elements::F32(Fenced::new(f32::NAN, len, side)),
            _ => Elements::Bf16(Fenced::new(0x7fc0, len, side)),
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
        match &self.elements {
            Elements::F32(elements) => View::new(&self.desc, &elements[inside]).unwrap(),
            Elements::Bf16(elements) => View::new(&self.desc, &elements[inside]).unwrap(),
        }
    }

    pub fn view_mut(&mut self) -> ViewMut<'_> {
        let inside = self.start..self.start + self.desc.required_len();
        match &mut self.elements {
            Elements::F32(elements) => ViewMut::new(&self.desc, &mut elements[inside]).unwrap(),
            Elements::Bf16(elements) => ViewMut::new(&self.desc, &mut elements[inside]).unwrap(),
        }
    }

    /// All the memory, the margin included.
    pub fn stored(&self) -> Vec<f32> {
        match &self.elements {
            Elements::F32(elements) => elements.to_vec(),
            Elements::Bf16(elements) => {
                elements.iter().map(|&bits| f32::from_bits(u32::from(bits) << 16)).collect()
            }
        }
    }

    pub fn is_untouched(&self) -> bool {
        self.stored().iter().all(|value| value.is_nan())
    }

    /// The elements in row-major order. Asserts that the padding is zero, and that all other memory
    /// is still NaN.
    pub fn values(&self) -> Vec<f32> {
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
            let value = std::mem::replace(&mut stored[offset], f32::NAN);
            assert!(real || value == 0.0, "the padding of {} holds {value}", self.desc);
            values.extend(real.then_some(value));
        }
        assert!(
            stored.iter().all(|value| value.is_nan()),
            "memory outside {} was written",
            self.desc
        );
        values
    }

    /// Asserts that the elements are `expected`, within `tolerance` of the largest of them or of 1,
    /// and then rounded once.
    #[track_caller]
    pub fn assert_near(&self, expected: &[f64], tolerance: f64, context: &dyn std::fmt::Display) {
        let slack = tolerance * magnitude(expected);
        let rounding = if self.desc.dtype() == DType::Bf16 { 1.0 / 256.0 } else { 0.0 };
        let actual = self.values();
        assert_eq!(actual.len(), expected.len());
        for (at, (&actual, &expected)) in actual.iter().zip(expected).enumerate() {
            let epsilon = slack + rounding * (expected.abs() + slack);
            assert!(
                approx::abs_diff_eq!(f64::from(actual), expected, epsilon = epsilon)
                    || f64::from(actual) == expected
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
