//! The forward pass.

use super::steps::{Piece, Recurrence, Weights, hand_over, is_active, start_from};
use crate::micro::recurrent::ForwardStep;
use crate::ranges::shifted;
use crate::runtime::SharedOutput;
use crate::{Cpu, Resources, ScratchSize, SliceMut};

/// What the forward pass reads. All but the first two may be empty.
#[derive(Clone, Copy, Debug)]
pub struct ForwardInputs<'a> {
    /// The input's part of the gates: `[row][gate][unit]`.
    pub src: &'a [f32],
    /// `[unit / 16][gate][previous unit][16]`.
    pub weights: &'a [f32],
    /// `[gate][unit]`.
    pub bias: &'a [f32],
    /// The hidden state and the cell state to start from: `[sequence][unit]`.
    pub state: [&'a [f32]; 2],
    /// The steps of each sequence. Later rows give zeros, and leave the state alone.
    pub lengths: &'a [i64],
}

/// What it writes. All but the first may be empty.
#[derive(Debug)]
pub struct ForwardOutputs<'a> {
    /// The hidden states: `[row][unit]`.
    pub dst: &'a mut [f32],
    /// The last hidden state and cell state.
    pub state: [&'a mut [f32]; 2],
    /// For the backward pass: `[row][saved][unit]`.
    pub saved: &'a mut [f32],
}

impl Recurrence {
    /// The scratch that [`forward`](Self::forward) needs.
    pub fn forward_scratch(&self) -> ScratchSize {
        let len = self.state_len();
        self.sums_scratch(self.cell.gates())
            .and_shared::<f32>(len.saturating_mul(2))
            .and_shared::<f32>(len)
    }

    /// Computes `outputs`.
    pub fn forward(
        &self,
        cpu: Cpu,
        inputs: ForwardInputs<'_>,
        outputs: ForwardOutputs<'_>,
        resources: &mut Resources<'_>,
    ) {
        let Recurrence { cell, size, .. } = *self;
        let ForwardInputs { bias, lengths, .. } = inputs;
        let gates = cell.gates();
        let len = self.state_len();
        let src = &inputs.src[..self.len(gates)];
        assert!(bias.is_empty() || bias.len() == size.saturating_mul(gates));
        let weights = Weights { cpu, data: inputs.weights, depth: size, columns: gates };
        let dst = SharedOutput::new(SliceMut::F32(&mut outputs.dst[..self.len(1)]));
        let saved = (!outputs.saved.is_empty()).then(|| {
            SharedOutput::new(SliceMut::F32(&mut outputs.saved[..self.len(cell.saved())]))
        });

        let resources = &mut resources.reborrow();
        // Turns read one half and write the other.
        let hidden_states = resources.scratch.take::<f32>(len.saturating_mul(2));
        let cell_states = resources.scratch.take::<f32>(len);
        start_from(&mut hidden_states[..len], inputs.state[0]);
        start_from(cell_states, inputs.state[1]);
        let hidden = SharedOutput::new(SliceMut::F32(hidden_states));
        let cells = SharedOutput::new(SliceMut::F32(cell_states));

        let kernel = cpu.f32_passes().recurrent.forward;
        self.for_each_piece(self.steps, gates, resources, &|piece: &mut Piece<'_>| {
            let step = self.step_at(piece.turn);
            let sequences = piece.sequences.clone();
            let own_rows = sequences.start * size..sequences.end * size;
            // SAFETY: at this turn these sequences' states are written only to the other half.
            let previous = unsafe { hidden.read::<f32>(shifted(&own_rows, piece.turn % 2 * len)) };
            if sequences.clone().any(|sequence| is_active(lengths, sequence, step)) {
                weights.multiply(previous, size, piece);
            }
            let units = &piece.units;
            let all_sums = piece.sums.chunks_exact(weights.pitch(units));
            for ((sequence, sums), previous) in sequences.zip(all_sums).zip(previous.chunks(size)) {
                let row = self.row(step, sequence);
                let next_row =
                    self.row(self.step_at((piece.turn + 1).min(self.steps - 1)), sequence);
                let state = shifted(units, sequence * size);
                let next = shifted(&state, (piece.turn + 1) % 2 * len);
                let output = shifted(units, row * size);
                let first_saved = row * cell.saved() * size;
                // SAFETY: the piece has these units of the sequence to itself at this turn, and all
                // slices were cut to the problem's sizes.
                unsafe {
                    if is_active(lengths, sequence, step) {
                        kernel(&ForwardStep {
                            units: self.units(units),
                            sums: sums.as_ptr(),
                            src: src[row * gates * size + units.start..].as_ptr(),
                            next_src: src
                                .as_ptr()
                                .wrapping_add(next_row * gates * size + units.start),
                            bias: bias
                                .get(units.start..)
                                .filter(|_| !bias.is_empty())
                                .map(<[f32]>::as_ptr),
                            previous: previous[units.clone()].as_ptr(),
                            next: [hidden.pointer(next), dst.pointer(output)],
                            cell_state: cells.pointer(state),
                            saved: saved
                                .as_ref()
                                .map(|all| all.pointer(shifted(units, first_saved))),
                        });
                        continue;
                    }
                    hidden.typed_part::<f32>(next).copy_from_slice(&previous[units.clone()]);
                    dst.typed_part::<f32>(output).fill(0.0);
                    if let Some(all) = &saved {
                        for value in 0..cell.saved() {
                            all.typed_part::<f32>(shifted(units, first_saved + value * size))
                                .fill(0.0);
                        }
                    }
                }
            }
        });
        let [last_hidden, last_cell] = outputs.state;
        hand_over(&hidden_states[self.steps % 2 * len..], last_hidden);
        hand_over(cell_states, last_cell);
    }
}
