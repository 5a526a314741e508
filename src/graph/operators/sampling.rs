//! Sampling an image at a grid of positions, and making such grids.

use super::setup::{Kernel, Setup, kernel};
use super::values::{integers, sizes};
use crate::Tensor;
use crate::error::{Result, ensure};
use crate::memory::{DType, MemoryDesc};

/// Images `[N, C, …]` as an f32 matrix, with a row of channels for each pixel.
pub(super) fn pixel_rows(images: &Tensor) -> Result<Tensor> {
    let dims = images.dims();
    let pixels = dims[0] * dims[2..].iter().product::<usize>();
    let order = Vec::from_iter([0].into_iter().chain(2..dims.len()).chain([1]));
    images.to_dtype(DType::F32)?.permute(order)?.reshape([pixels, dims[1]])?.to_layout("ab")
}

/// One term of the interpolation at each of many positions. The two tensors have the same dims.
pub(super) struct Taps {
    pub indices: Tensor,
    pub weights: Tensor,
}

impl Taps {
    /// These taps and those of a further axis of `len`, as row-major indices. Their dims broadcast.
    pub fn and(&self, inner: &Taps, len: usize) -> Result<Taps> {
        Ok(Taps {
            indices: self.indices.mul(&Tensor::new(len as i64)?)?.add(&inner.indices)?,
            weights: self.weights.mul(&inner.weights)?,
        })
    }

    /// The weighted `rows`, with their channels as a last axis.
    pub fn of(&self, rows: &Tensor) -> Result<Tensor> {
        rows.index_select(0, &self.indices)?.mul(&self.weights.unsqueeze(self.weights.rank())?)
    }
}

#[derive(Clone, Copy)]
enum Mode {
    Linear,
    Nearest,
    Cubic,
}

/// What is outside the image.
#[derive(Clone, Copy)]
enum Padding {
    Zeros,
    Border,
    Reflection,
}

/// Keys' kernel with PyTorch's parameter, at distances up to 1 and at distances from 1 to 2. Each is a polynomial,
/// from its highest power.
const CUBIC_NEAR: [f32; 4] = [1.25, -2.25, 0.0, 1.0];
const CUBIC_FAR: [f32; 4] = [-0.75, 3.75, -6.0, 3.0];

/// Positions are kept within this, so that infinite ones have an index.
const FARTHEST: f32 = 1e9;

fn cubic(x: &Tensor, [a, b, c, d]: [f32; 4]) -> Result<Tensor> {
    x.affine(a, b)?.mul(x)?.affine(1.0, c)?.mul(x)?.affine(1.0, d)
}

struct GridSample {
    mode: Mode,
    padding: Padding,
    aligns_corners: bool,
}

impl GridSample {
    /// The taps along an axis of `len`, for `coordinates` that are -1 and 1 at its ends.
    fn taps(&self, coordinates: &Tensor, len: usize) -> Result<Vec<Taps>> {
        let last = (len - 1) as f32;
        let span = if self.aligns_corners { last } else { len as f32 };
        let positions = coordinates.affine(span / 2.0, last / 2.0)?.clamp(-FARTHEST, FARTHEST)?;
        let left = positions.detach().floor()?;
        let past = positions.sub(&left)?;
        let short = past.affine(-1.0, 1.0)?;
        let (first, weights) = match self.mode {
            Mode::Nearest => (positions.round()?, vec![past.ones_like()?]),
            Mode::Linear => (left, vec![short, past]),
            Mode::Cubic => {
                let weights = vec![
                    cubic(&past.affine(1.0, 1.0)?, CUBIC_FAR)?,
                    cubic(&past, CUBIC_NEAR)?,
                    cubic(&short, CUBIC_NEAR)?,
                    cubic(&short.affine(1.0, 1.0)?, CUBIC_FAR)?,
                ];
                (left.affine(1.0, -1.0)?, weights)
            }
        };
        let first = first.detach().to_dtype(DType::I64)?;
        let taps = weights.into_iter().zip(0i64..).map(|(weights, offset)| {
            self.inside(Taps { indices: first.add(&Tensor::new(offset)?)?, weights }, len as i64)
        });
        taps.collect()
    }

    /// Taps inside an axis of `len` that read what these would.
    fn inside(&self, Taps { indices, weights }: Taps, len: i64) -> Result<Taps> {
        if let Padding::Reflection = self.padding {
            // The mirrors go through the outer pixels if the corners are aligned, and else along their edges.
            let edge = i64::from(!self.aligns_corners);
            let period = (len - 1 + edge).saturating_mul(2).max(1);
            let phases = indices.remainder(period)?;
            let mirrored = Tensor::new(period - edge)?.sub(&phases)?;
            return Ok(Taps { indices: phases.minimum(&mirrored)?, weights });
        }
        let clamped = indices.clamp(0, len - 1)?;
        let weights = match self.padding {
            Padding::Zeros => weights.masked_fill(&clamped.ne(&indices)?, 0.0)?,
            _ => weights,
        };
        Ok(Taps { indices: clamped, weights })
    }

    fn run(&self, images: &Tensor, grid: &Tensor) -> Result<Tensor> {
        let [dims, grid_dims] = [images.dims(), grid.dims()];
        let rank = dims.len();
        let fits = (3..=6).contains(&rank)
            && grid_dims.len() == rank
            && grid_dims[0] == dims[0]
            && grid_dims[rank - 1] == rank - 2;
        ensure!(fits, ShapeMismatch, "grid", "positions in {dims:?}", "{grid_dims:?}");
        ensure!(!dims[2..].contains(&0), ShapeMismatch, "input", "some pixels", "{dims:?}");
        let grid = grid.to_dtype(DType::F32)?;
        let mut axes = Vec::new();
        for (axis, &len) in dims[2..].iter().enumerate() {
            // A position has its coordinate along the last axis first.
            axes.push(self.taps(&grid.select(rank - 1, -1 - axis as isize)?, len)?);
        }
        let mut batch_dims = vec![1; rank - 1];
        batch_dims[0] = dims[0];
        let batch = Taps {
            indices: Tensor::arange(dims[0])?.reshape(&batch_dims)?,
            weights: Tensor::ones(batch_dims)?,
        };
        let order = Vec::from_iter([0, rank - 1].into_iter().chain(1..rank - 1));
        interpolate(&pixel_rows(images)?, &batch, &axes, &dims[2..])?
            .permute(order)?
            .to_dtype(images.dtype())
    }
}

/// The sum over every way of extending `outer` by a tap for each of `axes`, whose sizes are `dims`.
fn interpolate(rows: &Tensor, outer: &Taps, axes: &[Vec<Taps>], dims: &[usize]) -> Result<Tensor> {
    let Some((taps, inner)) = axes.split_first() else { return outer.of(rows) };
    let term = |taps: &Taps| interpolate(rows, &outer.and(taps, dims[0])?, inner, &dims[1..]);
    taps[1..].iter().try_fold(term(&taps[0])?, |sum, taps| sum.add(&term(taps)?))
}

pub(super) fn grid_sample(setup: &Setup<'_>) -> Result<Kernel> {
    let modes = [
        ("linear", Mode::Linear),
        ("nearest", Mode::Nearest),
        ("cubic", Mode::Cubic),
        // Their names before opset 20.
        ("bilinear", Mode::Linear),
        ("bicubic", Mode::Cubic),
    ];
    let paddings = [
        ("zeros", Padding::Zeros),
        ("border", Padding::Border),
        ("reflection", Padding::Reflection),
    ];
    let sampling = GridSample {
        mode: setup.choice("mode", &modes)?,
        padding: setup.choice("padding_mode", &paddings)?,
        aligns_corners: setup.or("align_corners", false)?,
    };
    kernel(move |inputs| sampling.run(&inputs[0], &inputs[1]))
}

/// For each pixel of an `image`, a row of its coordinates from the last axis to the first, and then a 1.
fn homogeneous_coordinates(image: &[usize], aligns_corners: bool) -> Result<Tensor> {
    let columns = image.len() + 1;
    let desc = MemoryDesc::row_major([image, &[columns]].concat(), DType::F32)?;
    let grid = Tensor::filled(&desc, |values| {
        for (mut pixel, row) in values.chunks_exact_mut(columns).enumerate() {
            row.fill(1.0);
            for (value, &len) in row.iter_mut().zip(image.iter().rev()) {
                let index = (pixel % len) as f64;
                *value = match aligns_corners {
                    true => 2.0 * index / (len - 1).max(1) as f64 - 1.0,
                    false => (2.0 * index + 1.0) / len as f64 - 1.0,
                } as f32;
                pixel /= len;
            }
        }
    })?;
    grid.reshape([image.iter().product(), columns])
}

pub(super) fn affine_grid(setup: &Setup<'_>) -> Result<Kernel> {
    let aligns_corners = setup.or("align_corners", false)?;
    kernel(move |inputs| {
        let theta = &inputs[0];
        let size = sizes(&integers(&inputs[1])?)?;
        ensure!(matches!(size.len(), 4 | 5), ShapeMismatch, "size", "4 or 5 sizes", "{size:?}");
        let image = &size[2..];
        let expected = [size[0], image.len(), image.len() + 1];
        ensure!(theta.dims() == expected, ShapeMismatch, "theta", "dims {expected:?}", "{theta:?}");
        homogeneous_coordinates(image, aligns_corners)?
            .matmul(&theta.to_dtype(DType::F32)?.transpose(1, 2)?)?
            .reshape([&size[..1], image, &[image.len()]].concat())?
            .to_dtype(theta.dtype())
    })
}
