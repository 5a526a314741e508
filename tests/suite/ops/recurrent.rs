use anydnn::Isa;
use anydnn::memory::{DType, MemoryDesc, View};
use anydnn::primitive::{Recurrent, RecurrentCell};
use proptest::prelude::*;
use proptest::sample::select;

use super::{assert_gradients, dot, run, tolerance, widened};
use crate::common::{Guarded, cases, desc, isas, values};
use crate::strategies::dtype;
use crate::threads::assert_same_bits;

#[derive(Clone, Debug)]
struct Case {
    cell: RecurrentCell,
    /// The steps, the batch and the units.
    dims: [usize; 3],
    is_reversed: bool,
    /// Whether there are a bias, a hidden state, a cell state, and lengths.
    has: [bool; 4],
    dtype: DType,
    tag: &'static str,
}

impl Case {
    fn lengths(&self) -> Vec<i64> {
        let [steps, batch, _] = self.dims;
        let length = |item: usize| if self.has[3] { (item * 7 + 3) % (steps + 1) } else { steps };
        (0..batch).map(|item| length(item) as i64).collect()
    }

    /// A unit's next hidden state, from both parts of each gate.
    fn step(&self, gate: impl Fn(usize) -> [f64; 2], hidden: f64, cell: &mut f64) -> f64 {
        let sum = |at| gate(at)[0] + gate(at)[1];
        let opened = |at| 1.0 / (1.0 + f64::exp(-sum(at)));
        match self.cell {
            RecurrentCell::Tanh => sum(0).tanh(),
            RecurrentCell::Relu => sum(0).max(0.0),
            RecurrentCell::Lstm => {
                *cell = opened(1) * *cell + opened(0) * sum(2).tanh();
                opened(3) * cell.tanh()
            }
            _ => {
                opened(1) * hidden
                    + (1.0 - opened(1)) * (gate(2)[0] + opened(0) * gate(2)[1]).tanh()
            }
        }
    }

    /// All hidden states, and the last of both kinds.
    fn reference(&self, [src, weights, bias, hidden, cell]: &[Vec<f64>; 5]) -> [Vec<f64>; 3] {
        let [steps, batch, size] = self.dims;
        let (mut dst, mut hidden, mut cell) =
            (vec![0.0; steps * batch * size], hidden.clone(), cell.clone());
        for (item, len) in self.lengths().into_iter().map(|len| len as usize).enumerate() {
            for step in (0..len).map(|step| if self.is_reversed { len - 1 - step } else { step }) {
                let (before, row) = (hidden[item * size..][..size].to_vec(), step * batch + item);
                let recurrent =
                    Vec::from_iter(weights.chunks(size).map(|weights| dot(weights, &before)));
                for unit in 0..size {
                    let gate = |gate: usize| {
                        let at = gate * size + unit;
                        [src[row * bias.len() + at], recurrent[at] + bias[at]]
                    };
                    dst[row * size + unit] =
                        self.step(gate, before[unit], &mut cell[item * size + unit]);
                    hidden[item * size + unit] = dst[row * size + unit];
                }
            }
        }
        [dst, hidden, cell]
    }

    /// Checks both passes, and gives all their results.
    fn check(&self, isa: Isa) -> Vec<f32> {
        let ([steps, batch, size], gates) = (self.dims, self.cell.gates());
        let is_lstm = self.cell == RecurrentCell::Lstm;
        let src = MemoryDesc::new([steps, batch, gates * size], self.dtype, self.tag).unwrap();
        let problem = Recurrent::new(self.cell, &src).reversed(self.is_reversed);
        let forward = problem.forward().max_isa(isa).plan().unwrap();
        let backward = problem.backward().max_isa(isa).plan().unwrap();

        let state = MemoryDesc::row_major([batch, size], self.dtype).unwrap();
        let (vector, square) = (desc(&[gates * size], "a"), desc(&[gates, size, size], "abc"));
        let scale = (size as f32).sqrt().recip();
        let weights =
            Vec::from_iter(values(gates * size * size, 2).iter().map(|weight| weight * scale));
        let optional = |desc: &MemoryDesc, is_given: bool, seed| {
            let (tensor, values) = Guarded::random(desc, seed);
            (
                is_given.then_some(tensor),
                Vec::from_iter(values.iter().map(|&x| f64::from(x) * f64::from(is_given))),
            )
        };
        let (input, x) = Guarded::random(&src, 1);
        // Scaled, so that it cancels no input, which would be a corner of ReLU.
        let b = Vec::from_iter(
            values(gates * size, 3).iter().map(|b| b * 0.9137 * f32::from(self.has[0])),
        );
        let bias = self.has[0].then(|| Guarded::new(&vector, &b));
        let [(hidden, h), (cell, c)] =
            [optional(&state, self.has[1], 4), optional(&state, self.has[2] && is_lstm, 5)];
        let exact = [widened(&x), widened(&weights), widened(&b), h, c];
        let (lengths, list) = (self.lengths(), MemoryDesc::row_major([batch], DType::I64).unwrap());
        let lengths = self.has[3].then(|| View::from_integers(&list, &lengths).unwrap());

        let [mut dst, mut last_hidden, mut last_cell, mut saved] =
            [forward.dst_desc(), &state, &state, forward.saved_desc()].map(Guarded::poisoned);
        let packed = Guarded::new(forward.weights_desc(), &weights);
        let [bias, hidden, cell] =
            [&bias, &hidden, &cell].map(|tensor| tensor.as_ref().map(Guarded::view));
        let expected = self.reference(&exact);
        for is_saved in [false, true] {
            let others = [
                Some(last_hidden.view_mut()),
                is_lstm.then(|| last_cell.view_mut()),
                is_saved.then(|| saved.view_mut()),
            ];
            run!(forward(
                [input.view(), packed.view()],
                [bias, hidden, cell, lengths],
                dst.view_mut(),
                others
            ));
            for (actual, expected) in
                [&dst, &last_hidden].into_iter().chain(is_lstm.then_some(&last_cell)).zip(&expected)
            {
                actual.assert_near(expected, 1e-5, &isa);
            }
        }

        let seeds = [
            optional(&dst.desc, true, 6),
            optional(&state, self.has[2], 7),
            optional(&state, self.has[1] && is_lstm, 8),
        ];
        let [diff_dst, diff_hidden, diff_cell] =
            seeds.each_ref().map(|seed| seed.0.as_ref().map(Guarded::view));
        let mut gradients =
            [backward.diff_src_desc(), &square, &vector, &state, &state].map(Guarded::poisoned);
        let [diff_src, diff_weights, diff_bias, of_hidden, of_cell] =
            gradients.each_mut().map(Guarded::view_mut);
        run!(backward(
            [Guarded::new(backward.weights_desc(), &weights).view(), saved.view()],
            [diff_hidden, diff_cell, lengths],
            diff_dst.unwrap(),
            diff_src,
            [Some(of_hidden), is_lstm.then_some(of_cell), Some(diff_weights), Some(diff_bias)]
        ));
        let loss = |inputs: &_| {
            self.reference(inputs)
                .iter()
                .zip(&seeds)
                .map(|(result, seed)| dot(result, &seed.1))
                .sum()
        };
        let gradients = std::array::from_fn(|at| (at < 4 || is_lstm).then_some(&gradients[at]));
        assert_gradients(loss, &exact, gradients, 2.0 * tolerance(self.dtype));
        gradients.into_iter().flatten().chain([&dst]).flat_map(Guarded::values).collect()
    }
}

const CELLS: [RecurrentCell; 4] =
    [RecurrentCell::Tanh, RecurrentCell::Relu, RecurrentCell::Lstm, RecurrentCell::Gru];

proptest! {
    #![proptest_config(cases(100))]

    #[test]
    fn recurrent(
        cell in select(&CELLS[..]),
        dims in (0..=6usize, prop_oneof![0..=3usize, 4..=19usize], prop_oneof![1..=18usize, 30..=70usize]),
        (is_reversed, has) in any::<(bool, [bool; 4])>(),
        dtype in dtype(),
        tag in select(&["abc", "bac", "cAb2a"][..]),
    ) {
        let case = Case { cell, dims: dims.into(), is_reversed, has, dtype, tag };
        isas().into_iter().for_each(|isa| drop(case.check(isa)));
    }
}

#[test]
fn large_recurrences_give_the_same_bits() {
    let isa = *isas().last().unwrap();
    for (cell, dims) in [(RecurrentCell::Lstm, [3, 1, 400]), (RecurrentCell::Gru, [4, 37, 90])] {
        let case =
            Case { cell, dims, is_reversed: false, has: [true; 4], dtype: DType::F32, tag: "abc" };
        assert_same_bits(|| case.check(isa));
    }
}
