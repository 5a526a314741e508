//! The gates of recurrent cells, for some units of one sequence at one step.

use super::math;
use crate::cpu::hints::prefetch;
use crate::format::LINE;
use crate::simd::{Access, Backend, Doubled, Simd, Vector, entry};

/// What a step computes. Gates are in PyTorch's order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Cell {
    /// One gate, through tanh.
    Tanh,
    /// One gate, through ReLU.
    Relu,
    /// Input, forget, candidate and output.
    Lstm,
    /// Reset, update and candidate.
    Gru,
}

impl Cell {
    /// The sums that each unit has.
    #[inline]
    pub fn gates(self) -> usize {
        match self {
            Cell::Tanh | Cell::Relu => 1,
            Cell::Lstm => 4,
            Cell::Gru => 3,
        }
    }

    /// The values that each unit saves for the backward pass: the previous hidden state, the gates, and
    /// an LSTM's previous cell state or the recurrent part of a GRU's candidate.
    #[inline]
    pub fn saved(self) -> usize {
        1 + self.gates() + usize::from(self.gates() > 1)
    }
}

/// Adjacent units. Each pointer is to the first one's value. Where a unit has several, such as one for each
/// gate, they are `size` apart.
#[derive(Clone, Copy)]
pub(crate) struct Units {
    pub cell: Cell,
    pub count: usize,
    /// The units of the whole layer.
    pub size: usize,
}

pub(crate) struct ForwardStep {
    pub units: Units,
    /// The previous hidden state times the weights: for each line of units, a whole line for each gate.
    pub sums: *const f32,
    /// The input's part of each gate.
    pub src: *const f32,
    /// The same at the next step, which is only prefetched.
    pub next_src: *const f32,
    pub bias: Option<*const f32>,
    pub previous: *const f32,
    /// Both get the new hidden state.
    pub next: [*mut f32; 2],
    /// An LSTM updates it.
    pub cell_state: *mut f32,
    pub saved: Option<*mut f32>,
}

pub(crate) struct BackwardStep {
    pub units: Units,
    /// The hidden state's gradient is the sum of these three: what comes through the later step's gates,
    /// through the output, and directly. The last is replaced by that of the previous state.
    pub sums: *const f32,
    pub diff_dst: *const f32,
    pub diff_hidden: *mut f32,
    /// An LSTM updates it.
    pub diff_cell: *mut f32,
    pub saved: *const f32,
    pub diff_src: *mut f32,
    /// Both get the gradient of the forward pass's `sums`. That differs from `diff_src` only in a GRU, and
    /// other cells do not write the first.
    pub diff_sums: [*mut f32; 2],
}

/// Each needs memory that is valid for all that its step describes.
pub(crate) struct Kernels {
    pub forward: unsafe fn(&ForwardStep),
    pub backward: unsafe fn(&BackwardStep),
}

impl Kernels {
    pub const fn new<S: Backend>() -> Kernels {
        Kernels {
            forward: entry!(unsafe S, forward::<S>, step),
            backward: entry!(unsafe S, backward::<S>, step),
        }
    }
}

/// The vectors whose gates are computed side by side, as each is one long chain of operations.
const ABREAST: usize = 4;

/// One vector of [`Units`].
#[derive(Clone, Copy)]
struct Lanes<S> {
    simd: S,
    first: usize,
    units: Units,
}

impl<S: Simd> Lanes<S> {
    /// # Safety
    /// As for `store`: these units must have a value with this `index` there.
    #[inline(always)]
    unsafe fn load(self, from: *const f32, index: usize) -> S::V {
        let Lanes { simd, first, units } = self;
        // SAFETY: the caller's promise.
        unsafe { f32::load_up_to(simd, from.add(index * units.size + first), units.count - first) }
    }

    #[inline(always)]
    unsafe fn store(self, to: *mut f32, index: usize, value: S::V) {
        let Lanes { simd, first, units } = self;
        // SAFETY: the caller's promise.
        unsafe {
            f32::store_up_to(simd, to.add(index * units.size + first), units.count - first, value)
        }
    }

    #[inline(always)]
    unsafe fn store_all<const N: usize>(self, to: Option<*mut f32>, values: [S::V; N]) {
        let Some(to) = to else { return };
        for index in 0..N {
            // SAFETY: the caller's promise.
            unsafe { self.store(to, index, values[index]) };
        }
    }
}

impl ForwardStep {
    /// What the hidden state adds to a gate.
    #[inline(always)]
    unsafe fn recurrent<S: Simd>(&self, lanes: Lanes<S>, gate: usize) -> S::V {
        let mut sums = [0.0; ABREAST * LINE];
        // SAFETY: the step is valid, and has this gate.
        unsafe {
            for part in 0..S::LANES.div_ceil(LINE) {
                let line = (lanes.first / LINE + part) * self.units.cell.gates() + gate;
                let from = self.sums.add(line * LINE + lanes.first % LINE);
                from.copy_to_nonoverlapping(sums[part * LINE..].as_mut_ptr(), S::LANES.min(LINE));
                prefetch(
                    self.next_src.wrapping_add(gate * self.units.size + lanes.first + part * LINE),
                );
            }
            let sum = f32::read(lanes.simd, &sums);
            match self.bias {
                Some(bias) => sum + lanes.load(bias, gate),
                None => sum,
            }
        }
    }

    /// A gate, before its activation.
    #[inline(always)]
    unsafe fn total<S: Simd>(&self, lanes: Lanes<S>, gate: usize) -> S::V {
        // SAFETY: the step is valid, and has this gate.
        unsafe { self.recurrent(lanes, gate) + lanes.load(self.src, gate) }
    }
}

#[inline(always)]
unsafe fn forward<S: Backend>(simd: S, step: &ForwardStep) {
    let units = step.units;
    let mut first = 0;
    // SAFETY: the same contract.
    unsafe {
        // With fewer registers they would spill, and take the compiler seconds.
        if const { S::REGISTERS >= 4 * ABREAST } {
            while first + ABREAST * S::LANES <= units.count {
                open_gates(step, Lanes { simd: Doubled(Doubled(simd)), first, units });
                first += ABREAST * S::LANES;
            }
        }
        for vector in first / S::LANES..units.count.div_ceil(S::LANES) {
            open_gates(step, Lanes { simd, first: vector * S::LANES, units });
        }
    }
}

#[inline(always)]
unsafe fn open_gates<S: Simd>(step: &ForwardStep, lanes: Lanes<S>) {
    let Lanes { simd, units, .. } = lanes;
    // SAFETY: the caller grants the values that each kind of cell has.
    unsafe {
        let previous = lanes.load(step.previous, 0);
        let hidden = match units.cell {
            Cell::Tanh | Cell::Relu => {
                let total = step.total(lanes, 0);
                let hidden = match units.cell {
                    Cell::Tanh => math::tanh(simd, total),
                    _ => total.at_least(simd.zero()),
                };
                lanes.store_all(step.saved, [previous, hidden]);
                hidden
            }
            Cell::Lstm => {
                let input = math::sigmoid(simd, step.total(lanes, 0));
                let forget = math::sigmoid(simd, step.total(lanes, 1));
                let candidate = math::tanh(simd, step.total(lanes, 2));
                let output = math::sigmoid(simd, step.total(lanes, 3));
                let earlier = lanes.load(step.cell_state, 0);
                let cell = forget.mul_add(earlier, input * candidate);
                lanes.store(step.cell_state, 0, cell);
                lanes.store_all(step.saved, [previous, input, forget, candidate, output, earlier]);
                output * math::tanh(simd, cell)
            }
            Cell::Gru => {
                let reset = math::sigmoid(simd, step.total(lanes, 0));
                let update = math::sigmoid(simd, step.total(lanes, 1));
                let recurrent = step.recurrent(lanes, 2);
                let candidate = math::tanh(simd, reset.mul_add(recurrent, lanes.load(step.src, 2)));
                lanes.store_all(step.saved, [previous, reset, update, candidate, recurrent]);
                update.mul_add(previous - candidate, candidate)
            }
        };
        for next in step.next {
            lanes.store(next, 0, hidden);
        }
    }
}

/// The slope of a sigmoid whose result is `y`.
#[inline(always)]
fn sigmoid_slope<V: Vector>(y: V) -> V {
    y - y * y
}

#[inline(always)]
unsafe fn backward<S: Backend>(simd: S, step: &BackwardStep) {
    let units = step.units;
    let zero = simd.zero();
    let one = simd.splat(1.0);
    for vector in 0..units.count.div_ceil(S::LANES) {
        let lanes = Lanes { simd, first: vector * S::LANES, units };
        // SAFETY: the caller grants the values that each kind of cell has.
        unsafe {
            let diff = lanes.load(step.sums, 0)
                + lanes.load(step.diff_hidden, 0)
                + lanes.load(step.diff_dst, 0);
            let first_gate = lanes.load(step.saved, 1);
            let mut direct = zero;
            match units.cell {
                Cell::Tanh | Cell::Relu => {
                    let of_gate = match units.cell {
                        Cell::Tanh => diff * (one - first_gate * first_gate),
                        _ => first_gate.if_equal(zero, zero, diff),
                    };
                    for to in [step.diff_src, step.diff_sums[1]] {
                        lanes.store(to, 0, flushed(simd, of_gate));
                    }
                }
                Cell::Lstm => {
                    let input = first_gate;
                    let forget = lanes.load(step.saved, 2);
                    let candidate = lanes.load(step.saved, 3);
                    let output = lanes.load(step.saved, 4);
                    let earlier = lanes.load(step.saved, 5);
                    let squashed = math::tanh(simd, forget.mul_add(earlier, input * candidate));
                    let later = lanes.load(step.diff_cell, 0);
                    let diff_cell = (diff * output).mul_add(one - squashed * squashed, later);
                    lanes.store(step.diff_cell, 0, flushed(simd, diff_cell * forget));
                    let gates = [
                        flushed(simd, diff_cell * candidate * sigmoid_slope(input)),
                        flushed(simd, diff_cell * earlier * sigmoid_slope(forget)),
                        flushed(simd, diff_cell * input * (one - candidate * candidate)),
                        flushed(simd, diff * squashed * sigmoid_slope(output)),
                    ];
                    for to in [step.diff_src, step.diff_sums[1]] {
                        lanes.store_all(Some(to), gates);
                    }
                }
                Cell::Gru => {
                    let reset = first_gate;
                    let previous = lanes.load(step.saved, 0);
                    let update = lanes.load(step.saved, 2);
                    let candidate = lanes.load(step.saved, 3);
                    let recurrent = lanes.load(step.saved, 4);
                    let of_candidate =
                        flushed(simd, diff * (one - update) * (one - candidate * candidate));
                    let of_reset = flushed(simd, of_candidate * recurrent * sigmoid_slope(reset));
                    let of_update =
                        flushed(simd, diff * (previous - candidate) * sigmoid_slope(update));
                    lanes.store_all(Some(step.diff_src), [of_reset, of_update, of_candidate]);
                    for to in step.diff_sums {
                        lanes.store_all(Some(to), [of_reset, of_update, of_candidate * reset]);
                    }
                    direct = flushed(simd, diff * update);
                }
            }
            lanes.store(step.diff_hidden, 0, direct);
        }
    }
}

/// Gradients vanish along a sequence. They become zero before they are subnormal, which would slow every
/// product that they enter.
#[inline(always)]
fn flushed<S: Simd>(simd: S, x: S::V) -> S::V {
    math::flushed(simd, x, 1e-30)
}
