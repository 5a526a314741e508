//! The backward pass. It takes the steps in reverse, and a last turn for the initial state. The gradient of
//! the weights is then one matrix product over all rows.

use super::steps::{Piece, Recurrence, Weights, hand_over, is_active, start_from};
use crate::epilogue::Epilogue;
use crate::format::Strides;
use crate::gemm::{BLayout, BatchAxis, Matmul, MatmulShape};
use crate::micro::recurrent::{BackwardStep, Cell};
use crate::ranges::shifted;
use crate::reduce::{Fold, Reduction};
use crate::runtime::SharedOutput;
use crate::{Cpu, DataType, Resources, ScratchSize, Slice, SliceMut};

/// What the backward pass reads.
#[derive(Clone, Copy, Debug)]
pub struct BackwardInputs<'a> {
    /// `[previous unit / 16][gate][unit][16]`.
    pub weights: &'a [f32],
    /// From the forward pass.
    pub saved: &'a [f32],
    /// As in the forward pass.
    pub lengths: &'a [i64],
    /// The gradient of the hidden states.
    pub diff_dst: &'a [f32],
    /// Those of the last hidden state and cell state. Each may be empty.
    pub diff_state: [&'a [f32]; 2],
}

/// What it writes. All but the first may be empty.
#[derive(Debug)]
pub struct RecurrentGradients<'a> {
    /// Of the input's part of the gates.
    pub src: &'a mut [f32],
    /// Of the initial hidden state and cell state.
    pub state: [&'a mut [f32]; 2],
    /// `[gate][unit][previous unit]`.
    pub weights: &'a mut [f32],
    /// `[gate][unit]`.
    pub bias: &'a mut [f32],
}

impl Recurrence {
    /// Only a GRU's sums have another gradient than its source.
    fn diff_sums_len(&self) -> usize {
        if self.cell == Cell::Gru { self.len(self.cell.gates()) } else { 0 }
    }

    fn recent_len(&self) -> usize {
        self.state_len().saturating_mul(2 * self.cell.gates())
    }

    /// The transposed gradient of the sums, times the previous states.
    fn weights_gradient(&self, cpu: Cpu) -> Matmul {
        let sums = self.cell.gates() * self.size;
        let shape = MatmulShape {
            size: [sums, self.size, self.rows()],
            a_dtype: DataType::F32,
            b_dtype: DataType::F32,
            a: Strides { row: 1, column: sums },
            b: BLayout::Strided(Strides { row: self.cell.saved() * self.size, column: 1 }),
            c_row: self.size,
            summed: BatchAxis::ONCE,
        };
        Matmul::new(cpu, shape, true)
    }

    fn bias_gradient(&self) -> Reduction {
        let columns = self.cell.gates() * self.size;
        Reduction {
            fold: Fold::Sum(1.0),
            layers: 1,
            matrices: 1,
            rows: self.rows(),
            columns,
            pitch: columns,
        }
    }

    /// The scratch that [`backward`](Self::backward) needs.
    pub fn backward_scratch(&self, cpu: Cpu) -> ScratchSize {
        self.sums_scratch(1)
            .and_shared::<f32>(self.recent_len())
            .or(self.weights_gradient(cpu).scratch(1))
            .or(self.bias_gradient().scratch())
            .and_shared::<f32>(self.state_len())
            .and_shared::<f32>(self.state_len())
            .and_shared::<f32>(self.diff_sums_len())
    }

    /// Computes `gradients`.
    pub fn backward(
        &self,
        cpu: Cpu,
        inputs: BackwardInputs<'_>,
        gradients: RecurrentGradients<'_>,
        resources: &mut Resources<'_>,
    ) {
        let resources = &mut resources.reborrow();
        let mut states = inputs.diff_state.map(|last| {
            let state = resources.scratch.take::<f32>(self.state_len());
            start_from(state, last);
            state
        });
        let of_sums = resources.scratch.take::<f32>(self.diff_sums_len());
        self.take_steps_back(cpu, &inputs, &mut states, gradients.src, of_sums, resources);
        for (state, first) in states.into_iter().zip(gradients.state) {
            hand_over(state, first);
        }
        let of_sums = Slice::F32(if self.cell == Cell::Gru { of_sums } else { gradients.src });
        if !gradients.weights.is_empty() {
            let to = SliceMut::F32(gradients.weights);
            self.weights_gradient(cpu).run(
                &[],
                of_sums,
                Slice::F32(inputs.saved),
                to,
                Epilogue::NONE,
                resources,
            );
        }
        if !gradients.bias.is_empty() {
            self.bias_gradient().run(cpu, of_sums, SliceMut::F32(gradients.bias), resources);
        }
    }

    /// Takes the gradients of the last `states` to those of the first.
    fn take_steps_back(
        &self,
        cpu: Cpu,
        inputs: &BackwardInputs<'_>,
        states: &mut [&mut [f32]; 2],
        diff_src: &mut [f32],
        of_gru_sums: &mut [f32],
        resources: &mut Resources<'_>,
    ) {
        let Recurrence { cell, size, steps, .. } = *self;
        let row_len = cell.gates() * size;
        let saved = &inputs.saved[..self.len(cell.saved())];
        let diff_dst = &inputs.diff_dst[..self.len(1)];
        let weights = Weights { cpu, data: inputs.weights, depth: row_len, columns: 1 };
        let [diff_hidden, diff_cell] =
            states.each_mut().map(|state| SharedOutput::new(SliceMut::F32(state)));
        let diff_src = SharedOutput::new(SliceMut::F32(&mut diff_src[..self.len(cell.gates())]));
        let of_gru_sums = SharedOutput::new(SliceMut::F32(of_gru_sums));
        let diff_sums = if cell == Cell::Gru { &of_gru_sums } else { &diff_src };

        // The last two turns' rows of `diff_sums`, side by side. Turns read one half and write the other.
        let resources = &mut resources.reborrow();
        let recent = SharedOutput::new(SliceMut::F32(resources.scratch.take(self.recent_len())));

        let kernel = cpu.f32_passes().recurrent.backward;
        self.for_each_piece(steps + 1, 1, resources, &|piece: &mut Piece<'_>| {
            let sequences = piece.sequences.clone();
            let later = (piece.turn > 0).then(|| self.step_at(steps - piece.turn));
            match later.filter(|&step| {
                sequences.clone().any(|sequence| is_active(inputs.lengths, sequence, step))
            }) {
                Some(_) => {
                    let first = (piece.turn + 1) % 2 * self.batch + sequences.start;
                    let rows = first * row_len..(first + sequences.len()) * row_len;
                    // SAFETY: at this turn these sequences' gradients are written only to the other half.
                    weights.multiply(unsafe { recent.read::<f32>(rows) }, row_len, piece);
                }
                None => piece.sums.fill(0.0),
            }
            let units = &piece.units;
            let step = (piece.turn < steps).then(|| self.step_at(steps - 1 - piece.turn));
            for (sequence, sums) in sequences.zip(piece.sums.chunks_exact(weights.pitch(units))) {
                let state = shifted(units, sequence * size);
                let row = step.map(|step| self.row(step, sequence));
                // SAFETY: the piece has these units of the sequence to itself at this turn, and all
                // slices were cut to the problem's sizes.
                unsafe {
                    if let Some(row) = row {
                        let first_gate = shifted(units, row * row_len);
                        let first_recent =
                            shifted(units, (piece.turn % 2 * self.batch + sequence) * row_len);
                        if step.is_some_and(|step| is_active(inputs.lengths, sequence, step)) {
                            kernel(&BackwardStep {
                                units: self.units(units),
                                sums: sums.as_ptr(),
                                diff_dst: diff_dst[shifted(units, row * size)].as_ptr(),
                                diff_hidden: diff_hidden.pointer(state.clone()),
                                diff_cell: diff_cell.pointer(state),
                                saved: saved[row * cell.saved() * size + units.start..].as_ptr(),
                                diff_src: diff_src.pointer(first_gate.clone()),
                                diff_sums: [
                                    diff_sums.pointer(first_gate),
                                    recent.pointer(first_recent),
                                ],
                            });
                            continue;
                        }
                        for gate in 0..cell.gates() {
                            diff_src.typed_part::<f32>(shifted(&first_gate, gate * size)).fill(0.0);
                            diff_sums
                                .typed_part::<f32>(shifted(&first_gate, gate * size))
                                .fill(0.0);
                            recent.typed_part::<f32>(shifted(&first_recent, gate * size)).fill(0.0);
                        }
                    }
                    let totals = diff_hidden.typed_part::<f32>(state);
                    totals.iter_mut().zip(sums).for_each(|(total, sum)| *total += sum);
                }
            }
        });
    }
}
