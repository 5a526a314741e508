//! Fourier transforms, as matrix products, and their windows.
//!
//! The last axis of a signal has its *parts*: one if it is real, and two if it is complex.

use std::f64::consts::TAU;
use std::sync::Mutex;

use super::setup::{Kernel, Setup, kernel};
use super::values::{axis_of, cast, integer, size};
use crate::Tensor;
use crate::error::{Result, ensure, error, try_collect};
use crate::memory::{DType, MemoryDesc};
use crate::runtime::lock;

/// The most elements in the matrix of a transform: 1 GiB of f32.
const MAX_TABLE: usize = 1 << 28;

/// All that decides the matrix of a transform.
#[derive(Clone, Copy, PartialEq)]
struct Transform {
    len: usize,
    /// The inputs that are given. The others are zeros.
    inputs: usize,
    input_parts: usize,
    is_inverse: bool,
    /// Whether the signal is real, and the spectrum has only the half that decides the other.
    is_onesided: bool,
}

impl Transform {
    /// The number of outputs, and of their parts.
    fn output_dims(self) -> [usize; 2] {
        match (self.is_onesided, self.is_inverse) {
            (false, _) => [self.len, 2],
            (true, false) => [self.len / 2 + 1, 2],
            (true, true) => [self.len, 1],
        }
    }

    /// The factor of an input.
    fn gain(self, input: usize) -> f64 {
        // Such a frequency also stands for its mirror image.
        let is_paired = self.is_onesided && input > 0 && 2 * input < self.len;
        if self.is_inverse { (1.0 + f64::from(is_paired)) / self.len as f64 } else { 1.0 }
    }

    /// A row for each part of each input, and a column for each part of each output.
    fn table(self) -> Result<Tensor> {
        let len = self.len;
        let [outputs, output_parts] = self.output_dims();
        let rows = self.inputs * self.input_parts;
        let columns = outputs.saturating_mul(output_parts);
        let fits = rows.max(1).saturating_mul(columns) < MAX_TABLE;
        ensure!(fits, TooLarge, "length", "one whose table of factors is under 1 GiB", "{len}");
        let turn = if self.is_inverse { TAU } else { -TAU };
        let twiddles = (0..len).map(|step| (turn * step as f64 / len as f64).sin_cos());
        let twiddles = try_collect("twiddle factors", twiddles)?;
        Tensor::filled(&MemoryDesc::row_major([rows, columns], DType::F32)?, |table| {
            for (row, values) in table.chunks_exact_mut(columns).enumerate() {
                let input = row / self.input_parts;
                let is_imaginary = row % self.input_parts == 1;
                let gain = self.gain(input);
                for (output, parts) in values.chunks_exact_mut(output_parts).enumerate() {
                    let (sin, cos) = twiddles[input * output % len];
                    let factors = if is_imaginary { [-sin, cos] } else { [cos, sin] };
                    for (part, factor) in parts.iter_mut().zip(factors) {
                        *part = (gain * factor) as f32;
                    }
                }
            }
        })
    }
}

/// The transforms of one node.
struct Fourier {
    is_inverse: bool,
    is_onesided: bool,
    last_table: Mutex<Option<(Transform, Tensor)>>,
}

impl Fourier {
    fn new(is_inverse: bool, is_onesided: bool) -> Fourier {
        Fourier { is_inverse, is_onesided, last_table: Mutex::default() }
    }

    fn table(&self, transform: Transform) -> Result<Tensor> {
        let last = || lock(&self.last_table);
        if let Some((_, table)) = last().as_ref().filter(|(known, _)| *known == transform) {
            return Ok(table.clone());
        }
        let table = transform.table()?;
        *last() = Some((transform, table.clone()));
        Ok(table)
    }

    /// Transforms `x` along `axis`, which is cut or padded with zeros to suit `len`.
    fn run(&self, x: &Tensor, axis: usize, len: Option<usize>) -> Result<Tensor> {
        let dims = x.dims();
        let fits = axis + 1 < dims.len() && matches!(dims.last(), Some(1 | 2));
        ensure!(
            fits,
            ShapeMismatch,
            "input",
            "a last axis of 1 or 2, after axis {axis}",
            "{dims:?}"
        );
        let Fourier { is_inverse, is_onesided, .. } = *self;
        let is_half = is_inverse && is_onesided;
        let len =
            len.unwrap_or(if is_half { 2 * dims[axis].saturating_sub(1) } else { dims[axis] });
        ensure!(len > 0, InvalidArgument, "length", "one from 1", "0");
        let inputs = dims[axis].min(if is_half { len / 2 + 1 } else { len });
        let last = dims.len() - 2;
        let transform =
            Transform { len, inputs, input_parts: dims[last + 1], is_inverse, is_onesided };
        let signals = x.to_dtype(DType::F32)?.slice(axis, ..inputs)?.transpose(axis, last)?;
        signals
            .flatten(last)?
            .matmul(&self.table(transform)?)?
            .unflatten(last, transform.output_dims())?
            .transpose(axis, last)?
            .to_dtype(x.dtype())
    }
}

pub(super) fn dft(setup: &Setup<'_>) -> Result<Kernel> {
    let fourier = Fourier::new(setup.or("inverse", false)?, setup.or("onesided", false)?);
    let default_axis = if setup.opset < 20 { setup.or("axis", 1)? } else { -2 };
    kernel(move |inputs| {
        let axis = axis_of(inputs.get(2).map_or(Ok(default_axis), integer)?, inputs[0].rank())?;
        fourier.run(&inputs[0], axis, inputs.get(1).map(size).transpose()?)
    })
}

pub(super) fn stft(setup: &Setup<'_>) -> Result<Kernel> {
    let fourier = Fourier::new(false, setup.or("onesided", true)?);
    kernel(move |inputs| {
        let signal = match inputs[0].dims() {
            // PyTorch's exporter leaves out the parts of a real signal.
            [_, _] => inputs[0].unsqueeze(2)?,
            [_, _, _] => inputs[0].clone(),
            dims => return Err(error!(ShapeMismatch, "signal", "dims [N, T, parts]", "{dims:?}")),
        };
        let samples = signal.dims()[1];
        let step = size(&inputs[1])?;
        let window = inputs.get(2);
        let default_len = window.map_or(samples, |window| window.desc().element_count());
        let len = inputs.get(3).map_or(Ok(default_len), size)?;
        ensure!(
            step > 0 && (1..=samples).contains(&len),
            InvalidArgument,
            "frame_step and frame_length",
            "ones from 1, and frames within {samples} samples",
            "{step} and {len}"
        );
        let indices = Tensor::of_integers(&[(samples - len) / step + 1, len], |indices| {
            for (at, index) in indices.iter_mut().enumerate() {
                *index = (at / len * step + at % len) as i64;
            }
        })?;
        let mut frames = signal.index_select(1, &indices)?;
        if let Some(window) = window {
            frames = frames.mul(&window.reshape([len, 1])?)?;
        }
        fourier.run(&frames, 2, None)
    })
}

/// A window that is a sum of cosines, with these factors for the harmonics from 0.
fn cosine_window<const N: usize>(setup: &Setup<'_>, factors: [f64; N]) -> Result<Kernel> {
    let dtype = setup.dtype("output_datatype")?.unwrap_or(DType::F32);
    let is_periodic = setup.or("periodic", true)?;
    kernel(move |inputs| {
        let len = size(&inputs[0])?;
        let period = if is_periodic { len } else { len.saturating_sub(1).max(1) };
        let window = Tensor::filled(&MemoryDesc::row_major([len], DType::F32)?, |values| {
            for (index, value) in values.iter_mut().enumerate() {
                let angle = TAU * index as f64 / period as f64;
                let term = |harmonic: usize| factors[harmonic] * (harmonic as f64 * angle).cos();
                *value = (0..N).map(term).sum::<f64>() as f32;
            }
        })?;
        cast(&window, dtype)
    })
}

pub(super) fn hann_window(setup: &Setup<'_>) -> Result<Kernel> {
    cosine_window(setup, [0.5, -0.5])
}

pub(super) fn hamming_window(setup: &Setup<'_>) -> Result<Kernel> {
    let [alpha, beta] = match setup.opset {
        ..29 => [25.0 / 46.0, 21.0 / 46.0],
        _ => [setup.or("alpha", 0.54f32)?, setup.or("beta", 0.46)?].map(f64::from),
    };
    cosine_window(setup, [alpha, -beta])
}

pub(super) fn blackman_window(setup: &Setup<'_>) -> Result<Kernel> {
    cosine_window(setup, [0.42, -0.5, 0.08])
}
